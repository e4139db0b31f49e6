#include "frontends/admin/request.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/json_tokens.hpp"
#include "base/text.hpp"
#include "policy/rate.hpp"

namespace penstock::server::admin {
namespace {

using boost::json::value;

constexpr std::size_t max_text_bytes = 512;
constexpr std::size_t max_body_depth = 4;

Error type_error(std::string_view field, std::string_view form) {
  return {"bad_request", fmt::format("{} is not {}; make it one", quote(field), form)};
}

bool is_line(std::string_view text) {
  return text.size() <= max_text_bytes && is_utf8(text) && std::ranges::none_of(text, is_control);
}

std::optional<Error> read_attributes(const value& given, AdminRequest& order) {
  if (given.is_array() && given.get_array().empty()) {
    return std::nullopt;  // As PHP writes an empty map.
  }
  if (!given.is_object()) {
    return type_error("attributes", "an object");
  }
  for (const auto& [name, item] : given.get_object()) {
    // An empty value must not widen a request to every subject.
    if ((!item.is_string() && !item.is_int64() && !item.is_uint64()) ||
        (item.is_string() && item.get_string().empty())) {
      return Error{
          "bad_attribute",
          fmt::format("attribute {} has no usable value; use a string or a whole number", quote(name))};
    }
    order.attributes.emplace_back(name, item.is_string() ? std::string(item.get_string()) : serialize(item));
  }
  std::ranges::sort(order.attributes);
  return std::nullopt;
}

std::optional<Error> read_numbers(const value& given, AdminRequest& order) {
  order.unlimited = given.is_string() && equal_ignoring_case(given.get_string(), "unlimited");
  if (!order.unlimited && (!given.is_object() || given.get_object().empty())) {
    return type_error("limits", R"(an object like {"minute": "500/min"}, or the word unlimited)");
  }
  for (const auto& [name, item] : order.unlimited ? boost::json::object() : given.get_object()) {
    order.numbers.emplace_back(name, item.is_string() ? std::string(item.get_string()) : serialize(item));
    if (!is_line(order.numbers.back().second)) {
      return type_error(name, "a rate, or an object with one, on one short line");
    }
  }
  return std::nullopt;
}

std::optional<Error> read_field(std::string_view name, const value& given, AdminRequest& order) {
  if (name == "attributes") {
    return read_attributes(given, order);
  }
  if (name == "limits") {
    return read_numbers(given, order);
  }
  if (!given.is_string() || (name != "id" && !is_line(given.get_string()))) {
    return type_error(name, "a string of one line and 512 bytes at most");
  }
  const std::string text(given.get_string());
  if (name == "for") {
    const Result<Micros> length = policy::parse_duration(text);
    if (!length) {
      return Error{"bad_request", "'for': " + length.error().message};
    }
    order.length = *length;
  } else if (name == "note") {
    order.note = text;
  } else if (name == "id") {
    order.id = text;
  } else {
    (name == "policy" ? order.policy : order.limit) = text;
  }
  return std::nullopt;
}

}  // namespace

Result<AdminRequest> AdminRequest::parse(std::string_view body,
                                         std::initializer_list<std::string_view> fields) {
  boost::json::parse_options options;
  options.allow_invalid_utf8 = true;
  options.max_depth = max_body_depth;
  boost::json::error_code code;
  std::string spare;
  const value document = boost::json::parse(json::sanitize(body, spare), code, {}, options);
  if (!document.is_object()) {
    return Error{"bad_json",
                 fmt::format("the body is not a JSON object{}; send one", code ? ": " + code.message() : "")};
  }
  AdminRequest order;
  for (const auto& [name, given] : document.get_object()) {
    if (std::ranges::find(fields, std::string_view(name)) == fields.end()) {
      return Error{"unknown_field", fmt::format("unknown field {}; {}", quote(name), suggest(name, fields))};
    }
    if (std::optional<Error> error = given.is_null() ? std::nullopt : read_field(name, given, order)) {
      return *std::move(error);
    }
  }
  const value* const attributes = document.get_object().if_contains("attributes");
  if (!order.id && (attributes == nullptr || attributes->is_null())) {
    return Error{"bad_request", "'attributes' is missing; say whom this is for, or give {} for everybody"};
  }
  return order;
}

std::optional<Error> AdminRequest::describe(const policy::PolicySet& set, policy::Resolver& resolver) const {
  resolver.start(set);
  std::vector<std::string_view> known;
  known.reserve(set.attributes.size());
  for (const policy::Attribute& attribute : set.attributes) {
    known.emplace_back(attribute.name);
  }
  for (const auto& [name, text] : attributes) {
    const auto found = set.attribute_ids.find(name);
    if (found == set.attribute_ids.end()) {
      return Error{"bad_attribute",
                   fmt::format("no policy reads attribute {}; {}", quote(name), suggest(name, known))};
    }
    // A decision shows an IPv6 subject with its prefix, which may be pasted here.
    const std::string_view bare = found->second == policy::ip_attribute &&
                                          text.ends_with(fmt::format("/{}", set.client_ip.ipv6_prefix)) &&
                                          text.find(':') != std::string::npos
                                      ? std::string_view(text).substr(0, text.rfind('/'))
                                      : text;
    if (std::optional<Error> error = resolver.set_named(name, bare)) {
      return error;
    }
    if (!resolver.attribute_values().has(found->second)) {
      return Error{"bad_attribute", fmt::format("attribute {} is blank; give a value", quote(name))};
    }
  }
  if (limit && !policy) {
    return Error{"bad_request", "'limit' is given without 'policy'; give both"};
  }
  if (policy) {
    const Result<policy::PolicyId> found = set.find_policy(*policy);
    if (!found) {
      return found.error();
    }
    if (const Result<const policy::Limit*> named = set.policies[*found].find_limit(limit.value_or(""));
        limit && !named) {
      return named.error();
    }
  }
  return std::nullopt;
}

std::string AdminRequest::subject(const policy::PolicySet& set, const policy::Resolver& resolver) const {
  std::vector<std::string> names;
  names.reserve(attributes.size());
  for (const auto& [name, text] : attributes) {
    names.push_back(name);
  }
  std::string text;
  append_live_subject(text, set, names, resolver.attribute_values());
  return text;
}

bool AdminRequest::applies_to(const policy::PolicySet& set, const policy::Policy& candidate) const {
  return policy.value_or(candidate.name) == candidate.name &&
         std::ranges::all_of(attributes, [&](const auto& attribute) {
           const policy::AttributeId attribute_id = set.attribute_ids.at(attribute.first);
           return attribute_id < policy::builtin_attributes ||
                  std::ranges::find(candidate.reads, attribute_id) != candidate.reads.end();
         });
}

value to_json(std::optional<Instant> time) {
  return time ? value(format_time(std::chrono::ceil<std::chrono::seconds>(*time))) : value();
}

boost::json::object to_json(const policy::LiveOverride& entry) {
  const bool is_block = entry.limit.empty();
  return {{"id", entry.id()},
          {"kind", is_block ? "block" : "override"},
          {"policy", entry.policy},
          {"limit", is_block ? value() : value(entry.limit)},
          {"subject", entry.subject},
          {"numbers", is_block ? value() : value(entry.numbers)},
          {"until", to_json(entry.until)},
          {"note", entry.note},
          {"in_effect", is_block || entry.limit_values != nullptr}};
}

}  // namespace penstock::server::admin
