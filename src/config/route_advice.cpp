// Finds the routes that no request can reach, since the first route that matches wins.

#include <fmt/core.h>

#include "base/text.hpp"
#include "config/sections.hpp"
#include "policy/path.hpp"

namespace penstock::config {
namespace {

// No route names this, so only a wildcard matches it.
constexpr std::string_view anything = "zq0anything0qz";

// Fills the wildcards of a route's path or host. Each `**` gets `depth` segments.
std::string fill_wildcards(std::string_view pattern, int depth) {
  std::string text;
  while (!pattern.empty()) {
    std::size_t length = 1;
    if (pattern.starts_with("/**")) {
      length = 3;
      for (int i = 0; i < depth; ++i) {
        (text += '/') += anything;
      }
    } else if (pattern.starts_with('*') || pattern.starts_with('{')) {
      length = pattern.starts_with('*') ? 1 : std::min(pattern.find('}'), pattern.size() - 1) + 1;
      text += anything;
    } else {
      text += pattern.front();
    }
    pattern.remove_prefix(length);
  }
  return text.empty() ? "/" : text;
}

// Tries the most general requests that the route describes. If earlier routes take them all, returns one of
// those.
const policy::Route* hiding_route(const policy::RouteTable& table, const policy::Route& route,
                                  policy::RouteTable::Scratch& scratch) {
  const std::string_view pattern = trim(std::string_view(route.match).substr(route.match.find('/')));
  const std::vector<std::string> any{std::string(anything)};
  const policy::Route* winner = nullptr;
  for (const int depth : {0, 1, 2, 9}) {
    const std::string path = fill_wildcards(pattern, depth);
    const std::string with_parameters =
        path.find(';') == std::string::npos ? "" : policy::clean_path_with_parameters(path);
    std::string cleaned;
    policy::clean_path(path, cleaned);
    for (const std::string& method : route.methods.empty() ? any : route.methods) {
      for (const std::string& host : route.hosts.empty() ? any : route.hosts) {
        const policy::Matches met =
            table.match({method, fill_wildcards(host, 0), path, cleaned, with_parameters}, scratch);
        if (met.first == nullptr || met.first >= &route || met.second == &route || met.third == &route) {
          return nullptr;
        }
        winner = met.first;
      }
    }
  }
  return winner;
}

}  // namespace

void advise_on_routes(const Node& root, const policy::PolicySet& set, std::vector<Warning>& warnings) {
  const Node* const section = root.find("routes");
  const std::vector<const Node*> nodes =
      section != nullptr ? section->items("routes") : std::vector<const Node*>();
  policy::RouteTable::Scratch scratch;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const policy::Route& route = set.routes.all().at(i);
    if (const policy::Route* const winner = hiding_route(set.routes, route, scratch)) {
      warnings.push_back(
          {nodes[i]->place(),
           fmt::format("route {} is never reached, since the first route that matches wins; move it above {}",
                       quote(route.match), quote(winner->match))});
    }
  }
}

}  // namespace penstock::config
