#include "policy/rate.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.hpp"
#include "base/text.hpp"

namespace penstock::policy {
namespace {

using algorithms::Calendar;
using algorithms::Rule;
using algorithms::Wide;
using namespace std::chrono_literals;

struct Unit {
  Micros length;
  std::string_view spellings;  // The first is the one that we print.
  std::string_view period{};   // The bare word that means a calendar period.
  Calendar::Unit calendar{};
  bool variable_length = false;
};

constexpr std::array<Unit, 8> units{{
    {24h * 365, "year years yr yrs y", "year", Calendar::Unit::year, true},
    {24h * 30, "month months mo", "month", Calendar::Unit::month, true},
    {24h * 7, "w week weeks wk wks", "week", Calendar::Unit::week},
    {24h, "d day days", "day", Calendar::Unit::day},
    {1h, "h hour hours hr hrs"},
    {1min, "min m minute minutes mins"},
    {1s, "s second seconds sec secs"},
    {1ms, "ms millisecond milliseconds msec millis"},
}};

constexpr std::size_t max_decimals = 12;
constexpr std::string_view bad_number = "bad_number";

bool contains_word(std::string_view words, std::string_view word) {
  while (!words.empty()) {
    if (take_until(words, ' ') == word) {
      return true;
    }
  }
  return false;
}

// Lowers and trims the text, and turns the special spaces of word processors into plain ones.
std::string normalize(std::string_view text) {
  std::string out = lowered(text);
  for (const std::string_view space : {"\u00a0", "\u2009", "\u202f", "\t"}) {
    for (std::size_t at = out.find(space); at != std::string::npos; at = out.find(space, at)) {
      out.replace(at, space.size(), " ");
    }
  }
  return std::string(trim(out));
}

// Whether `text` reads 1<separator>234<separator>567.
bool is_grouped(std::string_view text, char separator) {
  if (text.ends_with(separator) || text.starts_with('0') || text.find(separator) == std::string_view::npos) {
    return false;
  }
  for (bool first = true; !text.empty(); first = false) {
    const std::string_view group = take_until(text, separator);
    if (!parse_digits(group) || group.size() > 3 || (!first && group.size() < 3)) {
      return false;
    }
  }
  return true;
}

struct Fraction {
  Wide numerator;
  std::int64_t denominator;
};

Result<Fraction> parse_number(std::string_view text) {
  if (is_grouped(text, '.')) {
    std::string whole(text);
    std::erase(whole, '.');
    return make_error(bad_number,
                      "{} is ambiguous; write {} for thousands, or a decimal without three places",
                      quote(text), whole);
  }
  std::string_view decimals = text;
  std::string digits(take_until(decimals, '.'));
  for (const char separator : {',', ' ', '\''}) {
    if (is_grouped(digits, separator)) {
      std::erase(digits, separator);
    }
  }
  if (digits.find(',') != std::string::npos) {
    return make_error(bad_number,
                      "{} is ambiguous; write a decimal with a point, and thousands as 5,000 or 5000",
                      quote(text));
  }
  if (!digits.starts_with('_') && !digits.ends_with('_')) {
    std::erase(digits, '_');
  }
  if (text.ends_with('.') || digits.size() + decimals.size() == 0 || !std::ranges::all_of(digits, is_digit) ||
      !std::ranges::all_of(decimals, is_digit)) {
    return make_error(bad_number, "{} is not a number; use digits, as in 100", quote(text));
  }
  decimals = decimals.substr(0, decimals.find_last_not_of('0') + 1);
  if (decimals.size() > max_decimals) {
    return make_error(bad_number, "{} has too many decimals; use {} at most", quote(text), max_decimals);
  }
  std::int64_t denominator = 1;
  for (std::size_t i = 0; i < decimals.size(); ++i) {
    denominator *= 10;
  }
  const std::int64_t whole = parse_digits("0" + digits).value_or(algorithms::max_count + 1);
  const std::int64_t part = parse_digits(decimals).value_or(0);
  if (whole > algorithms::max_count - (part > 0 ? 1 : 0)) {
    return make_error(bad_number, "{} is too large; use {} at most", quote(text),
                      with_commas(algorithms::max_count));
  }
  const std::int64_t common = std::gcd(part, denominator);
  return Fraction{(Wide{whole} * denominator + part) / common, denominator / common};
}

struct Span {
  Micros length;
  const Unit* unit;
  bool is_period;
};

Result<Span> parse_span(std::string_view text, bool allow_zero) {
  const auto letters = static_cast<std::size_t>(std::ranges::find_if(text, is_letter) - text.begin());
  const std::string_view number = trim(text.substr(0, letters));
  const std::string_view word = text.substr(letters);
  const auto* const unit =
      std::ranges::find_if(units, [&](const Unit& known) { return contains_word(known.spellings, word); });
  if (unit == units.end()) {
    return make_error(bad_number, "{} has no known unit of time; use ms, s, min, h, d or w, as in 15min",
                      quote(text));
  }
  if (unit->length == std::chrono::milliseconds{1} && number.find('.') != std::string_view::npos &&
      !parse_count(number)) {
    return make_error(bad_number, "{} is not a whole number of milliseconds; round it, to 1ms at least",
                      quote(text));
  }
  ASSIGN_OR_RETURN(const std::int64_t times, number.empty() ? 1 : parse_count(number));
  if ((times == 0 && !allow_zero) || times > algorithms::max_window / unit->length) {
    return make_error(bad_number, "{} is out of range; use from 1ms to 366d", quote(text));
  }
  return Span{times * unit->length, unit, number.empty() && word == unit->period};
}

// Drops what nginx and people put after a count: `100r`, `100 requests`.
std::string_view without_noun(std::string_view count) {
  const auto letters = static_cast<std::size_t>(std::ranges::find_if(count, is_letter) - count.begin());
  return contains_word("r req reqs request requests", count.substr(letters)) ? trim(count.substr(0, letters))
                                                                             : count;
}

}  // namespace

Result<std::int64_t> parse_count(std::string_view text) {
  ASSIGN_OR_RETURN(const Fraction number, parse_number(normalize(text)));
  if (number.denominator != 1) {
    return make_error(bad_number, "{} is not a whole number; round it, or use a smaller unit", quote(text));
  }
  return static_cast<std::int64_t>(number.numerator);
}

Result<Micros> parse_duration(std::string_view text, bool allow_zero) {
  const std::string words = normalize(text);
  if (allow_zero && words == "0") {
    return Micros::zero();
  }
  ASSIGN_OR_RETURN(const Span span, parse_span(words, allow_zero));
  if (span.unit->variable_length) {
    return make_error(bad_number, "{} has no fixed length; write 30d or 365d", quote(text));
  }
  return span.length;
}

std::string format_duration(Micros span) {
  for (const Unit& unit : units) {
    if (!unit.variable_length && span >= unit.length && span % unit.length == Micros::zero()) {
      return fmt::format("{}{}", span / unit.length, unit.spellings.substr(0, unit.spellings.find(' ')));
    }
  }
  return fmt::format("{}ms", ceil_millis(span));
}

Result<std::int64_t> parse_percentage(std::string_view text) {
  const std::string_view trimmed = trim_unicode(text);
  if (const std::optional<std::int64_t> percent =
          parse_digits(trim_unicode(trimmed.substr(0, trimmed.size() - (trimmed.ends_with('%') ? 1 : 0))))) {
    return *percent;
  }
  return make_error(bad_number, "{} is not a whole percentage; write one like 80%", quote(text));
}

Result<Rule> parse_rate(std::string_view text, Algorithm algorithm, TimeZone zone) {
  const algorithms::Definition& definition = algorithms::definition(algorithm);
  std::string words = normalize(text);
  if (const std::size_t per = words.find(" per "); per != std::string::npos) {
    words.replace(per, 5, "/");
  }
  if (std::ranges::count(words, '/') != 1) {
    return make_error(bad_number, "{} is not a rate; write COUNT/WINDOW, as in 100/min", quote(text));
  }
  std::string_view window_text = words;
  ASSIGN_OR_RETURN(const Fraction count, parse_number(without_noun(trim(take_until(window_text, '/')))));
  ASSIGN_OR_RETURN(const Span span, parse_span(trim(window_text), false));
  const bool calendar = span.is_period && definition.follows_calendar;
  if (span.unit->variable_length && !calendar) {
    return make_error(
        bad_number,
        "{} has no fixed length; for the calendar's periods, use the bare word month or year with "
        "algorithm: fixed_window, or else write 30d or 365d",
        quote(trim(window_text)));
  }
  if (count.denominator > 1 && !definition.is_bucket()) {
    return make_error(bad_number, "{} has a decimal count, which only the buckets take; give {} a whole one",
                      quote(text), definition.name);
  }
  if (count.denominator > algorithms::max_window / span.length || count.numerator > algorithms::max_count) {
    return make_error(bad_number,
                      "{} is too fine a rate: as a whole count it passes 366 days or 10^12; round it",
                      quote(text));
  }
  Rule rule{.algorithm = algorithm,
            .count = static_cast<std::int64_t>(count.numerator),
            .window = span.length * count.denominator,
            .capacity = definition.capacity_key == algorithms::CapacityKey::queue
                            ? 1
                            : algorithms::divide_up(count.numerator, count.denominator)};
  if (calendar) {
    rule.calendar.emplace(span.unit->calendar, zone);
  }
  return rule;
}

std::string format_rate(const Rule& rule) {
  if (!of(rule).is_rate()) {
    return with_commas(rule.capacity) + " at once";
  }
  std::string window = rule.calendar ? rule.calendar->name() : format_duration(rule.window);
  if (window.starts_with('1') && is_letter(window[1])) {
    window.erase(0, 1);
  }
  return with_commas(rule.count) + "/" + window;
}

}  // namespace penstock::policy
