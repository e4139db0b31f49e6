#include "policy/routes.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"
#include "policy/path.hpp"

namespace penstock::policy {
namespace {

constexpr std::array<std::string_view, 18> known_methods{
    "GET",   "HEAD",     "POST",      "PUT",   "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT",
    "QUERY", "PROPFIND", "PROPPATCH", "MKCOL", "PURGE", "COPY",   "MOVE",    "LOCK",  "REPORT"};
constexpr std::string_view bad_route = "bad_route";

bool is_parameter(std::string_view segment) {
  return segment.size() > 2 && segment.front() == '{' &&
         segment.find_first_of("{}*", 1) == segment.size() - 1 && segment.back() == '}';
}

// Accepts only known methods, since a misspelt one would leave its route unlimited.
Result<std::vector<std::string>> parse_methods(std::string words) {
  std::ranges::transform(words, words.begin(),
                         [](char c) { return c == ',' || c == '|' ? ' ' : to_upper(c); });
  std::vector<std::string> methods;
  for (std::string_view rest = trim(words) == "*" ? std::string_view() : words; !rest.empty();) {
    const std::string_view method = trim(take_until(rest, ' '));
    if (method.empty()) {
      continue;
    }
    if (std::ranges::find(known_methods, method) == known_methods.end()) {
      return make_error(bad_route, "unknown method {}; {}", quote(method), suggest(method, known_methods));
    }
    methods.emplace_back(method);
    if (method == "GET") {
      methods.emplace_back("HEAD");
    }
  }
  return methods;
}

std::optional<Error> check_pattern(std::string_view pattern) {
  if (std::ranges::any_of(pattern,
                          [](char c) { return c == '?' || c == '#' || c == ' ' || is_control(c); })) {
    return make_error(bad_route, "{} holds a query, a fragment or a space; match the path alone",
                      quote(pattern));
  }
  while (!pattern.empty()) {
    const std::string_view segment = take_until(pattern, '/');
    if (segment.find_first_of("{}*") != std::string_view::npos && segment != "*" && segment != "**" &&
        !is_parameter(segment)) {
      return make_error(bad_route, "{} is only partly a wildcard; make *, ** or {{name}} a whole segment",
                        quote(segment));
    }
  }
  return std::nullopt;
}

// Calls `visit` with each segment after the leading slash. "/" has none, and "/a/" has two.
template <typename Visit>
void for_each_segment(std::string_view path, Visit visit) {
  path.remove_prefix(path.starts_with('/') ? 1 : 0);
  const bool ends_empty = path.ends_with('/');
  while (!path.empty()) {
    visit(take_until(path, '/'));
  }
  if (ends_empty) {
    visit(std::string_view());
  }
}

}  // namespace

std::string_view Route::parameter(std::string_view name, std::string_view path) const {
  const auto names_it = [&](std::string_view segment) {
    return is_parameter(segment) && equal_ignoring_case(segment.substr(1, segment.size() - 2), name);
  };
  if (std::ranges::none_of(segments, names_it)) {
    return {};
  }
  std::vector<std::string_view> parts;
  for_each_segment(path, [&](std::string_view part) { parts.push_back(part); });
  // Each `**` takes as few segments as it can.
  std::string_view found;
  std::size_t at = 0;
  std::optional<std::pair<std::size_t, std::size_t>> backtrack;  // Where to resume after the last `**`.
  for (std::size_t part = 0; part < parts.size();) {
    const std::string_view segment = at < segments.size() ? std::string_view(segments[at]) : "/";
    if (segment == "**") {
      backtrack = {++at, part};
    } else if (segment == "*" || is_parameter(segment) || equal_ignoring_case(segment, parts[part])) {
      found = names_it(segment) ? parts[part] : found;
      ++at;
      ++part;
    } else if (backtrack) {
      at = backtrack->first;
      part = ++backtrack->second;
    } else {
      break;
    }
  }
  return found;
}

std::optional<Error> RouteTable::add(Route route) {
  const std::string_view match = trim(route.match);
  const std::size_t slash = match.find('/');
  if (slash == std::string_view::npos || (slash > 0 && !trim(match.substr(slash - 1, 1)).empty())) {
    return make_error(bad_route, "{} has no path that starts with '/'; write it like \"POST /v1/exports\"",
                      quote(match));
  }
  const std::string_view pattern = match.substr(slash);
  ASSIGN_OR_RETURN(route.methods, parse_methods(std::string(match.substr(0, slash))));
  RETURN_IF_ERROR(check_pattern(pattern));
  std::string cleaned;
  clean_path(pattern, cleaned);
  for_each_segment(cleaned, [&](std::string_view segment) { route.segments.emplace_back(segment); });
  trees_differ_ = trees_differ_ || cleaned != pattern;
  const auto index = static_cast<std::uint32_t>(routes_.size());
  insert(as_sent_, pattern, route, index);
  insert(cleaned_, cleaned, route, index);
  for (const std::string& method : route.methods) {
    if (method != "HEAD" && std::ranges::find(distinct_methods_, method) == distinct_methods_.end()) {
      distinct_methods_.push_back(method);
    }
  }
  routes_.push_back(std::move(route));
  return std::nullopt;
}

void RouteTable::insert(Tree& tree, std::string_view pattern, const Route& route, std::uint32_t index) {
  std::uint32_t at = 0;
  for_each_segment(pattern, [&](std::string_view segment) {
    Node& node = tree[at];
    const bool many = segment == "**";
    std::uint32_t* child = &node.any_many;
    if (!many) {
      child = segment == "*" || is_parameter(segment) ? &node.any_one : &node.literals[std::string(segment)];
    }
    if (*child != 0) {
      at = *child;
      return;
    }
    at = *child = static_cast<std::uint32_t>(tree.size());
    tree.emplace_back().repeats = many;
  });
  if (route.hosts.empty()) {
    tree[at].for_any_host.push_back(index);
  }
  for (const std::string& host : route.hosts) {
    tree[at].by_host[host.starts_with('*') ? host.substr(1) : host].push_back(index);
  }
}

std::size_t RouteTable::first_at(const Node& node, const Target& target) const {
  std::size_t first = routes_.size();
  const auto consider = [&](const std::vector<std::uint32_t>& candidates) {
    for (const std::uint32_t index : candidates) {
      const std::vector<std::string>& methods = routes_[index].methods;
      if (methods.empty() || std::ranges::find(methods, target.method) != methods.end()) {
        first = std::min<std::size_t>(first, index);
        return;
      }
    }
  };
  consider(node.for_any_host);
  constexpr std::size_t longest_host = 255;
  if (!node.by_host.empty()) {
    // The host itself, then each of its endings from a dot, under which wildcards are filed.
    for (std::size_t from = target.host.size() - std::min(target.host.size(), longest_host);
         from != std::string_view::npos; from = target.host.find('.', from + 1)) {
      if (const auto found = node.by_host.find(target.host.substr(from)); found != node.by_host.end()) {
        consider(found->second);
      }
    }
  }
  return first;
}

const Route* RouteTable::find(const Tree& tree, std::string_view path, const Target& target,
                              Scratch& scratch) const {
  // Every node that the segments so far can reach, so that no `**` ever backtracks.
  std::vector<std::uint32_t>& reached = scratch.reached;
  std::vector<std::uint32_t>& next = scratch.next;
  const auto reach = [&](std::vector<std::uint32_t>& nodes, std::uint32_t index) {
    do {
      if (std::ranges::find(nodes, index) == nodes.end()) {
        nodes.push_back(index);
      }
      index = tree[index].any_many;
    } while (index != 0);
  };
  reached.clear();
  reach(reached, 0);
  for_each_segment(path, [&](std::string_view segment) {
    if (const Node& only = tree[reached.empty() ? 0 : reached.front()];
        reached.size() == 1 && only.repeats && only.any_one == 0 && only.any_many == 0 &&
        only.literals.empty()) {
      return;  // A final `**` takes all the rest.
    }
    next.clear();
    for (const std::uint32_t index : reached) {
      const Node& node = tree[index];
      if (node.repeats) {
        reach(next, index);
      }
      if (node.any_one != 0 && !segment.empty()) {
        reach(next, node.any_one);
      }
      if (node.literals.empty()) {
        continue;
      }
      if (const auto literal = node.literals.find(segment); literal != node.literals.end()) {
        reach(next, literal->second);
      }
    }
    reached.swap(next);
  });
  std::size_t first = routes_.size();
  for (const std::uint32_t index : reached) {
    first = std::min(first, first_at(tree[index], target));
  }
  return first == routes_.size() ? nullptr : &routes_[first];
}

Matches RouteTable::match(const Target& target, Scratch& scratch) const {
  const Route* const cleaned = find(cleaned_, target.cleaned_path, target, scratch);
  if (!trees_differ_ && target.sent_path == target.cleaned_path) {
    return {.first = cleaned};
  }
  const Route* const sent = find(as_sent_, target.sent_path, target, scratch);
  if (cleaned == nullptr) {
    return {.first = sent};
  }
  return {.first = cleaned, .second = sent == cleaned ? nullptr : sent};
}

}  // namespace penstock::policy
