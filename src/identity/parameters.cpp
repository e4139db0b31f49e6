#include "identity/parameters.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace penstock::identity {
namespace {

// The variable that PHP makes of a field's name, in lower case as .NET compares it.
std::string variable_of(std::string_view name) {
  name = take_until(name, '\0');
  name.remove_prefix(std::min(name.find_first_not_of(" ?"), name.size()));
  std::string variable = lowered(name);
  const std::size_t bracket = variable.find('[');
  const bool indexed = bracket != std::string::npos && variable.find(']', bracket) != std::string::npos;
  std::replace_if(
      variable.begin(), indexed ? variable.begin() + static_cast<std::ptrdiff_t>(bracket) : variable.end(),
      [](char c) { return c == ' ' || c == '.' || c == '['; }, '_');
  if (indexed) {
    // What follows the last of a run of indexes is ignored: `a[b]x` is `a[b]`.
    std::size_t end = bracket;
    while (variable[end] == '[' && variable.find(']', end) != std::string::npos) {
      end = variable.find(']', end) + 1;
    }
    variable.resize(end);
  }
  return variable;
}

}  // namespace

bool Values::agree() const {
  return !unclear && !disputed &&
         std::ranges::all_of(all, [&](const std::string& value) { return value == all.front(); });
}

std::string decoded(std::string_view text, bool plus_is_space) {
  std::string spaced(text);
  if (plus_is_space) {
    std::ranges::replace(spaced, '+', ' ');
  }
  std::string out;
  append_percent_decoded(out, spaced);
  return out;
}

Collector::Collector(std::string_view name) : name_(name), wanted_(variable_of(name)) {}

bool Collector::wants(std::string_view name) {
  const std::string variable = variable_of(name);
  // PHP drops the fields after its first thousand.
  seen_by_all_ = seen_by_all_ || (++fields_ <= 1000 && name == name_);
  values.unclear = values.unclear || (variable.starts_with(wanted_) && variable[wanted_.size()] == '[');
  return variable == wanted_;
}

Values Collector::finish() {
  values.disputed = !values.all.empty() && !seen_by_all_;
  return std::move(values);
}

void Collector::read_pairs(std::string_view text) {
  while (!text.empty()) {
    std::string_view pair = take_until(text, '&');
    if (wants(decoded(take_until(pair, '='), true))) {
      values.all.push_back(decoded(pair, true));
    }
  }
}

Values in_query(std::string_view target, std::string_view name) {
  take_until(target, '?');
  if (target.empty()) {
    return {};
  }
  Collector collector(name);
  // A fragment has no place in a request. Some servers cut it off, and some do not.
  collector.read_pairs(target);
  if (target.find('#') != std::string_view::npos) {
    collector.read_pairs(take_until(target, '#'));
  }
  return collector.finish();
}

}  // namespace penstock::identity
