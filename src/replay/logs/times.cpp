#include "replay/logs/times.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "base/text.hpp"

namespace penstock::replay {
namespace {

using namespace std::chrono;

// Takes pieces off the front of a text. After one that does not fit, `ok` is false.
struct Cursor {
  std::string_view rest;
  bool ok = true;

  unsigned number(std::size_t digits, unsigned most) {
    unsigned value = 0;
    for (std::size_t i = 0; i < digits; ++i) {
      ok = ok && i < rest.size() && is_digit(rest[i]);
      value = ok ? 10 * value + static_cast<unsigned>(rest[i] - '0') : 0;
    }
    ok = ok && value <= most;
    rest.remove_prefix(ok ? digits : 0);
    return value;
  }

  bool skip(std::string_view any_of) {
    const bool there = !rest.empty() && any_of.find(rest.front()) != std::string_view::npos;
    rest.remove_prefix(there ? 1 : 0);
    return there;
  }

  Cursor& then(std::string_view any_of) {
    ok = skip(any_of) && ok;
    return *this;
  }

  Micros fraction() {
    Micros span{};
    const bool there = skip(".,");
    for (Micros worth = seconds{1}; there && !rest.empty() && is_digit(rest.front()); rest.remove_prefix(1)) {
      worth /= 10;
      span += worth * (rest.front() - '0');
    }
    return span;
  }

  minutes zone() {
    skip(" ");
    const int sign = rest.starts_with('-') ? -1 : 1;
    if (!skip("+-")) {
      skip("Zz");
      return {};
    }
    const hours whole{number(2, 23)};
    skip(":");
    return sign * (whole + minutes{rest.empty() ? 0 : number(2, 59)});
  }
};

year_month_day read_date(Cursor& text) {
  constexpr std::array<std::string_view, 12> months{"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                                    "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
  if (text.rest[2] != '/') {
    const year in{static_cast<int>(text.number(4, 9999))};
    const month of{text.then("-/").number(2, 12)};
    return {in, of, day{text.then("-/").number(2, 31)}};
  }
  const day on{text.number(2, 31)};
  const auto* const named = std::ranges::find(months, text.rest.substr(1, 3));
  text.rest.remove_prefix(4);
  return {year{static_cast<int>(text.then("/").number(4, 9999))},
          month{static_cast<unsigned>(named - months.begin() + 1)}, on};
}

std::optional<Instant> read_civil(std::string_view written) {
  Cursor text{written};
  const year_month_day date = read_date(text);
  Micros into = hours{text.then(":Tt ").number(2, 23)};
  into += minutes{text.then(":").number(2, 59)};
  into += seconds{text.then(":").number(2, 60)};
  into += text.fraction();
  into -= text.zone();
  return text.ok && text.rest.empty() && date.ok() ? std::optional{sys_days{date} + into} : std::nullopt;
}

std::optional<Instant> read_unix(std::string_view written) {
  long double number = 0;
  const auto [end, error] = std::from_chars(written.begin(), written.end(), number);
  if (error != std::errc() || end != written.end() || !std::isfinite(number) || number < 0 ||
      number > 1e19L) {
    return std::nullopt;
  }
  while (number > 1e11L) {
    number /= 1000;
  }
  // A tenth of a microsecond makes up for the binary fraction.
  return from_unix_micros(static_cast<std::int64_t>(number * 1e6L + 0.1L));
}

}  // namespace

std::optional<Instant> parse_log_time(std::string_view text) {
  const bool civil = text.size() >= 19 && text.find(':') != std::string_view::npos;
  const std::optional<Instant> time = civil ? read_civil(text) : read_unix(text);
  return time >= Instant{} && time < latest_instant ? time : std::nullopt;
}

}  // namespace penstock::replay
