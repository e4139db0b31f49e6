#include "replay/suggest/policy_file.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "policy/policy.hpp"
#include "policy/rate.hpp"

namespace penstock::replay {
namespace {

constexpr std::size_t comment_width = 100;
constexpr std::array<std::string_view, 2> limit_names{"peak", "sustained"};  // By Window.

std::string attributes_section(const PolicyFile& file) {
  if (file.per == "ip") {
    return comment(
               "Behind a proxy or a CDN, list it under client_ip.trusted_proxies, or all its clients count "
               "as "
               "one.") +
           '\n';
  }
  if (policy::PolicySet().attribute_ids.contains(file.per)) {
    return "";
  }
  if (file.header.empty()) {
    return fmt::format("# For the proxy or a gateway, say under attributes where a request carries '{}'.\n\n",
                       file.per);
  }
  return fmt::format(
      "attributes:\n  # Add trusted: true if the gateway sets this header, and a client cannot.\n"
      "  \"{}\": {{header: \"{}\"}}\n\n",
      file.per, file.header);
}

// Says what the log showed, and how the count follows from that.
std::string explain(const SuggestedLimit& limit, const SuggestedPolicy& policy, std::int64_t headroom) {
  const std::string baseline = rate_text(limit.baseline, policy.kind, limit.window);
  const std::string subjects = with_commas(static_cast<std::int64_t>(policy.subjects));
  std::string text;
  if (policy.subjects == 0) {
    text = "Seen: no request.";
  } else if (limit.above_baseline == policy.subjects) {
    text = "Seen: only the outliers that are named below.";
  } else if (limit.above_baseline == 0) {
    text = fmt::format("Seen: at most {}, among {} subject{}.", baseline, subjects,
                       policy.subjects == 1 ? "" : "s");
  } else {
    text = fmt::format("Seen: at most {}, for all but {} of {} subjects.", baseline,
                       with_commas(static_cast<std::int64_t>(limit.above_baseline)), subjects);
  }
  if (!limit.is_minimum) {
    return text + fmt::format(" Headroom: {}.", percent_text(headroom));
  }
  return text + (limit.window == short_window
                     ? " Raised to the policy's minimum."
                     : fmt::format(" Raised to {} times the peak limit.", min_bursts_per_hour));
}

std::string policy_section(const PolicyFile& file, const SuggestedPolicy& policy) {
  const PolicyTemplate& kind = policy_templates.at(policy.kind);
  std::string text = comment(kind.purpose, 2) +
                     fmt::format("  {}:\n    per: \"{}\"\n", kind.name, kind.per_ip ? "ip" : file.per);
  if (kind.per_ip && file.lacks_addresses) {
    text += "    fallback: skip\n";
  } else if (!kind.per_ip && file.per != "ip") {
    text += "    fallback: ip\n";
  }
  text += "    on_store_error: local\n    limits:\n";
  for (const SuggestedLimit& limit : policy.limits) {
    text += comment(explain(limit, policy, file.headroom), 6) +
            fmt::format("      {}: {{rate: {}, algorithm: sliding_counter}}\n", limit_names.at(limit.window),
                        rate_text(limit.count, policy.kind, limit.window));
  }
  return text;
}

std::string capacity_section(const algorithms::Rule& capacity) {
  return fmt::format(
      "  # What the backend sustains, from all subjects together.\n"
      "  {}:\n    per: global\n    on_store_error: local\n    limits:\n"
      "      total: {{rate: {}/{}, algorithm: {}}}\n",
      capacity_policy, capacity.count, policy::format_duration(capacity.window), of(capacity).name);
}

std::string always_section(const PolicyFile& file) {
  std::string names(file.has(perimeter_kind) ? policy_templates[perimeter_kind].name : "");
  if (file.capacity) {
    names += fmt::format("{}{}", names.empty() ? "" : ", ", capacity_policy);
  }
  return names.empty() ? "" : fmt::format("always: [{}]\n", names);
}

// Leaving out a route that no request met, or keeping it, changes no request's policies.
std::string routes_section(const PolicyFile& file) {
  std::string text = "routes:\n";
  if (!file.has(login_kind)) {
    text += "  # No request looked like a login. If your app has one, give it a route and a policy.\n";
  }
  for (std::size_t i = 0; i < route_templates().size(); ++i) {
    const RouteTemplate& route = route_templates()[i];
    const std::int64_t requests = file.route_requests.empty() ? 0 : file.route_requests[i];
    if (!file.has(route.kind) || (requests == 0 && !route.is_common && !file.route_requests.empty())) {
      continue;
    }
    const std::string line = fmt::format("  - {{match: \"{}\", policies: [{}]}}", route.match,
                                         policy_templates.at(route.kind).name);
    text += fmt::format("{:<58} # {} request{}\n", line, with_commas(requests), requests == 1 ? "" : "s");
  }
  return text;
}

}  // namespace

bool PolicyFile::has(PolicyKind kind) const {
  return std::ranges::find(policies, kind, &SuggestedPolicy::kind) != policies.end();
}

std::string PolicyFile::text() const {
  std::string yaml = attributes_section(*this) + "policies:\n";
  for (const SuggestedPolicy& policy : policies) {
    yaml += policy_section(*this, policy);
  }
  if (capacity) {
    yaml += capacity_section(*capacity);
  }
  return yaml + '\n' + always_section(*this) + routes_section(*this);
}

std::string full_name(PolicyKind kind, Window window) {
  return fmt::format("{}/{}", policy_templates.at(kind).name, limit_names.at(window));
}

std::string rate_text(std::int64_t count, PolicyKind kind, Window window) {
  const auto minutes = policy_templates.at(kind).length_of(window) / std::chrono::minutes{1};
  if (window == hour_window) {
    return fmt::format("{}/hour", count);
  }
  return minutes == 1 ? fmt::format("{}/min", count) : fmt::format("{}/{}min", count, minutes);
}

std::string percent_text(std::int64_t millionths) {
  return fmt::format("{}%", static_cast<double>(millionths) / 10'000);
}

std::string comment(std::string_view text, std::size_t indent) {
  const std::string start = std::string(indent, ' ') + '#';
  std::string lines;
  std::string line = start;
  while (!text.empty()) {
    const std::string_view word = take_until(text, ' ');
    if (line != start && line.size() + 1 + word.size() > comment_width) {
      lines += line + '\n';
      line = start;
    }
    line += ' ';
    line += word;
  }
  return lines + line + '\n';
}

}  // namespace penstock::replay
