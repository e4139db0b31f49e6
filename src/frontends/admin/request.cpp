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
using Form = GivenAttribute::Form;

constexpr std::size_t max_text_bytes = 512;
constexpr std::size_t max_subject_bytes = 16 << 10;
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

std::vector<std::string_view> attribute_names(const policy::PolicySet& set) {
  std::vector<std::string_view> names;
  std::ranges::transform(set.attributes, std::back_inserter(names), &policy::Attribute::name);
  return names;
}

Result<std::vector<GivenAttribute>> read_attributes(const value& given) {
  std::vector<GivenAttribute> attributes;
  if (given.is_array() && given.get_array().empty()) {
    return attributes;  // As PHP writes an empty map.
  }
  if (!given.is_object()) {
    return type_error("attributes", "an object");
  }
  for (const auto& [name, item] : given.get_object()) {
    // An empty value must not widen a request to every subject.
    if (name.empty() ||
        (item.is_string() ? item.get_string().empty() : !item.is_int64() && !item.is_uint64())) {
      return make_error("bad_attribute", "attribute {} has no usable value; use a string or a whole number",
                        quote(name));
    }
    attributes.push_back({.name = name, .value = text_of(item)});
  }
  return attributes;
}

Result<std::vector<GivenAttribute>> read_whom(std::string_view field, const value& given,
                                              const policy::PolicySet& set) {
  if (field == "attributes") {
    return read_attributes(given);
  }
  if (!given.is_string() || given.get_string().size() > max_subject_bytes) {
    return type_error(field, "a string of 16 KiB at most");
  }
  return field == "subject" ? parse_subject(given.get_string())
                            : parse_query(given.get_string(), attribute_names(set));
}

void append_as_in_subject(std::string& out, const policy::PolicySet& set, policy::AttributeId id,
                          const GivenAttribute& given) {
  if (given.form == Form::hash || given.value.empty()) {
    out += given.value;
  } else {
    policy::append_escaped(out, given.value, set.fingerprinter, set.attributes[id].secret);
  }
}

// A subject has only the network of an IPv6 address, and an override may name a part of that.
void append_to_context(std::string& out, const policy::PolicySet& set, policy::AttributeId id,
                       const policy::AttributeValues& values) {
  if (id == policy::ip_attribute && values.ip && !values.is_hashed(id) && !set.attributes[id].secret &&
      *values.ip != values.ip->masked(set.client_ip.ipv6_prefix)) {
    values.ip->append_to(out += "ip=");
  } else {
    set.append_subject_part(out, id, values);
  }
}

// Returns the value with this hash, if an override in the policy file names it. No other value can match one.
std::optional<std::string> value_in_overrides(const policy::PolicySet& set, policy::AttributeId id,
                                              std::string_view hash) {
  std::string written;
  const auto has_the_hash = [&](const std::string& candidate) {
    written.clear();
    policy::append_escaped(written, candidate, set.fingerprinter, true);
    return written == hash;
  };
  for (const policy::Policy& policy : set.policies) {
    for (const policy::Limit& limit : policy.limits) {
      for (const policy::LimitValues& values : limit.overrides.all()) {
        const auto condition = std::ranges::find(*values.when, id, &policy::Condition::attribute);
        if (condition == values.when->end()) {
          continue;
        }
        if (const auto found = std::ranges::find_if(condition->values, has_the_hash);
            found != condition->values.end()) {
          return *found;
        }
      }
    }
  }
  return std::nullopt;
}

// These messages leave the value out, since it may be a secret that was typed in the wrong place.
std::optional<Error> check_typed(const policy::PolicySet& set, policy::AttributeId id,
                                 const GivenAttribute& given) {
  const std::string_view text = given.value;
  if (given.form != Form::literal) {
    return std::nullopt;
  }
  if (id == policy::ip_attribute && !net::IpAddress::parse(text.substr(0, text.find('/')))) {
    return Error{"bad_attribute", "the value of 'ip' is no address; give one IPv4 or IPv6 address"};
  }
  if (set.attributes[id].secret && text.starts_with('#') &&
      text.find_first_not_of("0123456789abcdef", 1) == std::string_view::npos) {
    return make_error("bad_attribute", "the value of {} looks like a part of a hash; give all its 32 digits",
                      quote(given.name));
  }
  return std::nullopt;
}

// Hands the resolver one attribute, or one item of a list.
std::optional<Error> give(const policy::PolicySet& set, policy::AttributeId id, GivenAttribute given,
                          bool is_item, policy::Resolver& resolver) {
  if (const std::optional<std::string> known =
          given.form == Form::hash ? value_in_overrides(set, id, given.value) : std::nullopt) {
    given = {.name = given.name, .value = *known, .form = Form::clean};
  }
  if (is_item) {
    resolver.set_list(id, std::span(&given.value, 1));
  } else if (given.form == Form::hash) {
    resolver.set_hashed(id, given.value);
  } else if (given.form == Form::clean && id != policy::ip_attribute) {
    resolver.set_clean(id, given.value);
  } else if (!given.value.empty()) {
    // A decision shows an IPv6 subject with its prefix, which may be pasted here.
    const std::string_view text = given.value;
    const bool has_prefix = id == policy::ip_attribute && text.find(':') != std::string::npos &&
                            text.ends_with(fmt::format("/{}", set.client_ip.ipv6_prefix));
    RETURN_IF_ERROR(resolver.set_named(given.name, has_prefix ? text.substr(0, text.rfind('/')) : text));
    if (!resolver.attribute_values().has(id)) {
      return make_error("bad_attribute", "attribute {} is blank; give a value", quote(given.name));
    }
  }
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

Result<AdminRequest> AdminRequest::parse(std::string_view body, std::span<const std::string_view> fields,
                                         const policy::PolicySet& set) {
  boost::json::error_code code;
  std::string spare;
  const value document = boost::json::parse(json::sanitize(body, spare), code, {},
                                            {.max_depth = max_body_depth, .allow_invalid_utf8 = true});
  if (!document.is_object()) {
    return make_error("bad_json", "the body is not a JSON object{}; send one",
                      code ? ": " + code.message() : "");
  }
  AdminRequest request;
  std::string_view whom_field;
  for (const auto& [name, given] : document.get_object()) {
    if (std::ranges::find(fields, std::string_view(name)) == fields.end()) {
      return make_error("unknown_field", "unknown field {}; {}", quote(name), suggest(name, fields));
    }
    if (given.is_null()) {
      continue;
    }
    if (name != "attributes" && name != "subject" && name != "query") {
      RETURN_IF_ERROR(read_field(name, given, request));
      continue;
    }
    if (!whom_field.empty()) {
      return make_error("bad_request", "both {} and {} say whom this is for; give one of them",
                        quote(whom_field), quote(name));
    }
    whom_field = name;
    request.was_typed = name == "query";
    ASSIGN_OR_RETURN(request.attributes, read_whom(name, given, set));
    std::ranges::stable_sort(request.attributes, {}, &GivenAttribute::name);
  }
  if (!request.id && whom_field.empty()) {
    return Error{"bad_request", "'attributes' is missing; say whom this is for, or give {} for everybody"};
  }
  return request;
}

std::optional<Error> AdminRequest::resolve(const policy::PolicySet& set, policy::Resolver& resolver) {
  resolver.start(set);
  std::vector<std::string> names;
  context.clear();
  for (const GivenAttribute& given : attributes) {
    const auto found = set.attribute_ids.find(given.name);
    if (found == set.attribute_ids.end()) {
      return make_error("bad_attribute", "no policy reads attribute {}; {}", quote(given.name),
                        suggest(given.name, attribute_names(set)));
    }
    const bool is_item =
        given.form != Form::literal && std::ranges::count(attributes, given.name, &GivenAttribute::name) > 1;
    RETURN_IF_ERROR(was_typed ? check_typed(set, found->second, given) : std::nullopt);
    RETURN_IF_ERROR(give(set, found->second, given, is_item, resolver));
    if (!is_item && !given.value.empty()) {
      names.push_back(given.name);
      append_to_context(context, set, found->second, resolver.attribute_values());
    } else {
      context += given.name + '=';
      append_as_in_subject(context, set, found->second, given);
    }
    context += ',';
  }
  context = context.empty() ? "global" : context.substr(0, context.size() - 1);
  subject.clear();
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
           const policy::AttributeId attribute_id = set.attribute_ids.at(attribute.name);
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
