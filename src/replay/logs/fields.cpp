#include "replay/logs/fields.hpp"

#include "base/text.hpp"
#include "replay/logs/clients.hpp"

namespace penstock::replay {
namespace {

using policy::Source;

// The fields that fill each built-in slot, best first, as normal_name() spells them.
std::vector<std::vector<std::string>> builtin_fields() {
  std::vector<std::vector<std::string>> names(builtin_slots);
  names[time_slot] = {"msec",      "startutc",   "ts",         "time_iso8601",       "time_local", "time",
                      "timestamp", "@timestamp", "start_time", "edgestarttimestamp", "date"};
  names[client_slot] = {"remote_addr",
                        "request.client_ip",
                        "request.remote_ip",
                        "request.remote_addr",
                        "clienthost",
                        "clientaddr",
                        "client_ip",
                        "remote_ip",
                        "clientip",
                        "client",
                        "ip",
                        "downstream_remote_address",
                        "c_ip",
                        "http_x_forwarded_for",
                        "x_forwarded_for"};
  names[request_slot] = {"request", "request_line"};
  names[method_slot] = {"request_method", "request.method",      "requestmethod",
                        "method",         "clientrequestmethod", "cs_method"};
  names[target_slot] = {"request_uri",
                        "request.uri",
                        "requestpath",
                        "uri",
                        "path",
                        "url",
                        "request.path",
                        "x_envoy_origin_path",
                        "clientrequesturi",
                        "clientrequestpath",
                        "cs_uri",
                        "cs_uri_stem"};
  names[query_slot] = {"args", "query_string", "cs_uri_query"};
  // CloudFront's `cs(Host)` is the distribution's own name, and `x-host-header` is what the client asked for.
  names[host_slot] = {"host",        "x_host_header",     "http_host", "request.host",
                      "requesthost", "server_name",       "vhost",     "authority",
                      ":authority",  "clientrequesthost", "cs_host"};
  names[status_slot] = {"status", "downstreamstatus", "response_code", "edgeresponsestatus", "sc_status"};
  names[logger_slot] = {"logger"};
  return names;
}

std::vector<std::string> fields_for(const policy::Attribute& attribute) {
  std::vector<std::string> fields;
  for (const Source& source : attribute.sources) {
    if (source.kind == Source::Kind::header) {
      fields.push_back(normal_name("http_" + source.name));
    } else if (source.kind == Source::Kind::cookie) {
      fields.push_back(normal_name("cookie_" + source.name));
    } else if (source.kind == Source::Kind::query) {
      fields.push_back(normal_name("arg_" + source.name));
    }
  }
  fields.push_back(normal_name(attribute.name));
  return fields;
}

}  // namespace

std::string normal_name(std::string_view field) {
  constexpr std::string_view in_caddy = "request.headers.";
  constexpr std::string_view in_cloudflare = "RequestHeaders.";
  constexpr std::string_view in_w3c = "cs(";
  constexpr std::string_view in_traefik = "request_";
  field.remove_prefix(field.starts_with('$') ? 1 : 0);
  std::string name(field);
  if (field.starts_with(in_caddy)) {
    name.replace(0, in_caddy.size(), "http_");
  } else if (field.starts_with(in_cloudflare)) {
    name.replace(0, in_cloudflare.size(), "http_");
  } else if (field.starts_with(in_w3c) && field.ends_with(')')) {
    name.pop_back();
    name.replace(0, in_w3c.size(), "http_");
  } else if (field.starts_with(in_traefik) && field.size() > in_traefik.size() &&
             field[in_traefik.size()] != to_lower(field[in_traefik.size()])) {
    name.replace(0, in_traefik.size(), "http_");
  }
  std::ranges::replace(name, '-', '_');
  return lowered(name);
}

FieldMap::FieldMap(std::span<const policy::PolicySet* const> sets,
                   const std::map<std::string, std::string>& chosen)
    : names_(builtin_fields()), describes_access_log_(chosen.contains("time") || chosen.contains("ip")) {
  for (const policy::PolicySet* set : sets) {
    const policy::ClientIp& client_ip = set->client_ip;
    if (!client_ip.trusted_proxies.empty() && !client_ip_) {
      client_ip_ = client_ip;
      names_[forwarded_slot] = {normal_name("http_" + client_ip.header), normal_name(client_ip.header)};
      // nginx's own `main` format puts it there.
      if (equal_ignoring_case(client_ip.header, "X-Forwarded-For")) {
        names_[forwarded_slot].emplace_back("extra1");
      }
    }
    for (const policy::Attribute& attribute :
         std::span(set->attributes).subspan(policy::builtin_attributes)) {
      const auto [place, added] = attribute_slots_.try_emplace(attribute.name, names_.size());
      names_.resize(names_.size() + (added ? 1 : 0));
      std::ranges::copy(fields_for(attribute), std::back_inserter(names_[place->second]));
    }
  }
  const std::map<std::string_view, Slot> builtins{
      {"time", time_slot},   {"ip", client_slot}, {"request", request_slot}, {"method", method_slot},
      {"path", target_slot}, {"host", host_slot}, {"status", status_slot}};
  for (const auto& [name, field] : chosen) {
    if (const auto attribute = attribute_slots_.find(name); attribute != attribute_slots_.end()) {
      names_[attribute->second] = {normal_name(field)};
    } else if (const auto builtin = builtins.find(name); builtin != builtins.end()) {
      names_[builtin->second] = {normal_name(field)};
    } else {
      unknown_fields_.push_back(name);
    }
  }
}

Bindings FieldMap::bind(std::string_view field) const {
  const std::string name = normal_name(field);
  Bindings bindings;
  for (std::size_t slot = 0; slot < names_.size(); ++slot) {
    if (const auto found = std::ranges::find(names_[slot], name); found != names_[slot].end()) {
      const auto rank =
          static_cast<std::uint8_t>(std::min<std::ptrdiff_t>(found - names_[slot].begin(), 200));
      // Apps also log the name of their client program, such as `android`, as `client`.
      bindings.push_back(
          {.slot = slot, .rank = rank, .is_ambiguous = slot == client_slot && name == "client"});
    }
  }
  return bindings;
}

std::uint8_t LineFields::rank_by_value(const Binding& binding, std::string_view value) {
  return split_chain(value) ? binding.rank : UINT8_MAX - 1;
}

}  // namespace penstock::replay
