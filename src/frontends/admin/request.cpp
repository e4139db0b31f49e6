#include "frontends/admin/request.hpp"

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
  return make_error("bad_request", "{} is not {}; make it one", quote(field), form);
}

bool is_line(std::string_view text) {
  return text.size() <= max_text_bytes && is_utf8(text) && std::ranges::none_of(text, is_control);
}

std::string text_of(const value& given) {
  return given.is_string() ? std::string(given.get_string()) : serialize(given);
}

std::optional<Error> read_attributes(const value& given, AdminRequest& request) {
  if (given.is_array() && given.get_array().empty()) {
    return std::nullopt;  // As PHP writes an empty map.
  }
  if (!given.is_object()) {
    return type_error("attributes", "an object");
  }
  for (const auto& [name, item] : given.get_object()) {
    // An empty value must not widen a request to every subject.
    if (item.is_string() ? item.get_string().empty() : !item.is_int64() && !item.is_uint64()) {
      return make_error("bad_attribute", "attribute {} has no usable value; use a string or a whole number",
                        quote(name));
    }
    request.attributes.emplace_back(name, text_of(item));
  }
  std::ranges::sort(request.attributes);
  return std::nullopt;
}

std::optional<Error> read_numbers(const value& given, AdminRequest& request) {
  request.unlimited = given.is_string() && equal_ignoring_case(given.get_string(), "unlimited");
  if (!request.unlimited && (!given.is_object() || given.get_object().empty())) {
    return type_error("limits", R"(an object like {"minute": "500/min"}, or the word unlimited)");
  }
  for (const auto& [name, item] : request.unlimited ? boost::json::object() : given.get_object()) {
    request.numbers.emplace_back(name, text_of(item));
    if (!is_line(request.numbers.back().second)) {
      return type_error(name, "a rate, or an object with one, on one short line");
    }
  }
  return std::nullopt;
}

std::optional<Error> read_field(std::string_view name, const value& given, AdminRequest& request) {
  if (name == "attributes") {
    return read_attributes(given, request);
  }
  if (name == "limits") {
    return read_numbers(given, request);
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
    request.length = *length;
  } else if (name == "note") {
    request.note = text;
  } else if (name == "id") {
    request.id = text;
  } else {
    (name == "policy" ? request.policy : request.limit) = text;
  }
  return std::nullopt;
}

}  // namespace

Result<AdminRequest> AdminRequest::parse(std::string_view body, std::span<const std::string_view> fields) {
  boost::json::error_code code;
  std::string spare;
  const value document = boost::json::parse(json::sanitize(body, spare), code, {},
                                            {.max_depth = max_body_depth, .allow_invalid_utf8 = true});
  if (!document.is_object()) {
    return make_error("bad_json", "the body is not a JSON object{}; send one",
                      code ? ": " + code.message() : "");
  }
  AdminRequest request;
  for (const auto& [name, given] : document.get_object()) {
    if (std::ranges::find(fields, std::string_view(name)) == fields.end()) {
      return make_error("unknown_field", "unknown field {}; {}", quote(name), suggest(name, fields));
    }
    if (!given.is_null()) {
      RETURN_IF_ERROR(read_field(name, given, request));
    }
  }
  const value* const attributes = document.get_object().if_contains("attributes");
  if (!request.id && (attributes == nullptr || attributes->is_null())) {
    return Error{"bad_request", "'attributes' is missing; say whom this is for, or give {} for everybody"};
  }
  return request;
}

std::optional<Error> AdminRequest::resolve(const policy::PolicySet& set, policy::Resolver& resolver) {
  resolver.start(set);
  std::vector<std::string> names;
  for (const auto& [name, text] : attributes) {
    const auto found = set.attribute_ids.find(name);
    if (found == set.attribute_ids.end()) {
      std::vector<std::string_view> known;
      std::ranges::transform(set.attributes, std::back_inserter(known), &policy::Attribute::name);
      return make_error("bad_attribute", "no policy reads attribute {}; {}", quote(name),
                        suggest(name, known));
    }
    // A decision shows an IPv6 subject with its prefix, which may be pasted here.
    const bool has_prefix = found->second == policy::ip_attribute && text.find(':') != std::string::npos &&
                            text.ends_with(fmt::format("/{}", set.client_ip.ipv6_prefix));
    RETURN_IF_ERROR(
        resolver.set_named(name, has_prefix ? std::string_view(text).substr(0, text.rfind('/')) : text));
    if (!resolver.attribute_values().has(found->second)) {
      return make_error("bad_attribute", "attribute {} is blank; give a value", quote(name));
    }
    names.push_back(name);
  }
  append_live_subject(subject, set, names, resolver.attribute_values());
  if (limit && !policy) {
    return Error{"bad_request", "'limit' is given without 'policy'; give both"};
  }
  if (policy) {
    ASSIGN_OR_RETURN(const policy::PolicyId policy_id, set.find_policy(*policy));
    if (const Result<const policy::Limit*> named = set.policies[policy_id].find_limit(limit.value_or(""));
        limit && !named) {
      return named.error();
    }
  }
  return std::nullopt;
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

boost::json::object to_json(const policy::LiveOverride& entry, const policy::PolicySet& set) {
  const bool is_block = entry.limit.empty();
  boost::json::object json{{"id", entry.id()},
                           {"kind", is_block ? "block" : "override"},
                           {"policy", entry.policy},
                           {"limit", is_block ? value() : value(entry.limit)},
                           {"subject", entry.subject},
                           {"numbers", is_block ? value() : value(entry.numbers)},
                           {"until", to_json(entry.until)},
                           {"note", entry.note},
                           {"in_effect", entry.has_effect(set)}};
  if (entry.policy == policy::later_policies) {
    const std::vector<std::string> left_out = entry.policies_left_out();
    json["except"] = boost::json::array(left_out.begin(), left_out.end());
  }
  return json;
}

}  // namespace penstock::server::admin
