#include "identity/request.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "identity/json_field.hpp"

namespace penstock::identity {
namespace {

using http::RequestError;
using policy::Source;
using Kind = Source::Kind;

constexpr std::array<std::string_view, 3> override_headers{"X-HTTP-Method-Override", "X-HTTP-Method",
                                                           "X-Method-Override"};
constexpr std::size_t max_named_methods = 8;

// Reads attributes from their sources, for one request.
class Reader {
 public:
  Reader(const Request& request, const policy::PolicySet& set, policy::Resolver& resolver)
      : request_(request), set_(set), resolver_(resolver) {}

  // Reads the attributes that the resolver's policies use.
  std::optional<RequestError> read_all() {
    for (const policy::PolicyId policy : resolver_.policies()) {
      for (const policy::AttributeId id : set_.policies[policy].reads) {
        std::optional<RequestError> fault = read(id);
        if (fault && !set_.policies[policy].shadow) {
          return fault;
        }
      }
    }
    return std::nullopt;
  }

 private:
  std::optional<RequestError> read(policy::AttributeId id) {
    for (const Source& source : set_.attributes[id].sources) {
      if (resolver_.attribute_values().has(id)) {
        break;
      }
      std::string_view value;
      if (std::optional<RequestError> fault = read(source, value)) {
        return fault;
      }
      resolver_.set_attribute(id, value);
      if (is_in_body(source) && resolver_.attribute_values().has(id) &&
          body_says_otherwise(set_.attributes[id], source.kind, value)) {
        return RequestError{
            400, {"conflicting_field", "the body reads both as a form and as JSON; send one of them"}};
      }
    }
    return std::nullopt;
  }

  static bool is_in_body(const Source& source) {
    return source.kind == Kind::form || source.kind == Kind::json;
  }

  [[nodiscard]] bool body_says_otherwise(const policy::Attribute& attribute, Kind read_as,
                                         std::string_view value) const {
    return std::ranges::any_of(attribute.sources, [&](const Source& other) {
      return is_in_body(other) && other.kind != read_as &&
             std::ranges::any_of(values_in(other).all,
                                 [&](const std::string& found) { return found != value; });
    });
  }

  // `value` is valid until the next call.
  std::optional<RequestError> read(const Source& source, std::string_view& value) {
    if (source.kind == Kind::header) {
      return read_header(source.name, value);
    }
    if (source.kind == Kind::claim) {
      if (std::optional<RequestError> fault = verify_token()) {
        return fault;
      }
    }
    found_ = values_in(source);
    if (found_.agree()) {
      value = found_.all.empty() ? std::string_view() : found_.all.front();
      return std::nullopt;
    }
    const bool in_body = is_in_body(source);
    if (in_body && request_.body && !request_.body->whole) {
      return RequestError{
          413,
          {"too_large", fmt::format("the body is over 64 KiB, too large to find {} in; send a smaller one",
                                    quote(source.name))}};
    }
    const std::string what =
        source.kind == Kind::bearer
            ? "the bearer token"
            : fmt::format("{} field {}", policy::source_names.at(static_cast<std::size_t>(source.kind)),
                          quote(source.name));
    return RequestError{400,
                        {"conflicting_field",
                         fmt::format("{} could be read in more than one way; send it once, as plain text{}",
                                     what, in_body ? ", in a well-formed body that is not compressed" : "")}};
  }

  // A lookalike never supplies a value, since a gateway that strips a client's header knows only its real
  // name.
  std::optional<RequestError> read_header(std::string_view name, std::string_view& value) const {
    value = request_.head.value(name);
    // A proxy drops such a header, so the app would never see the value that was counted.
    if (request_.head.lists("Connection", name)) {
      return RequestError{
          400,
          {"conflicting_header", fmt::format("header {} is named in Connection; remove it there", name)}};
    }
    for (const http::Header& header : request_.head.headers) {
      if (header.name.size() == name.size() && header.value != value && same_variable(header.name, name)) {
        return RequestError{400,
                            {"conflicting_header",
                             fmt::format("header {} is given twice with different values, or in another "
                                         "spelling; send it once",
                                         name)}};
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] Values values_in(const Source& source) const {
    switch (source.kind) {
      case Kind::bearer:
        return in_bearer(request_.head);
      case Kind::cookie:
        return in_cookies(request_.head, source.name);
      case Kind::query:
        return identity::in_query(request_.target, source.name);
      case Kind::param:
        return {.all = {resolver_.parameter(source.name)}};
      case Kind::form:
        return request_.body ? in_form(request_.head, *request_.body, source.name) : Values{};
      case Kind::json:
        return request_.body ? in_json(request_.head, *request_.body, source.name) : Values{};
      case Kind::claim:
      case Kind::header:
        break;
    }
    // The issuer wrote these. As in JSON at large, the last of a repeated key counts.
    const identity::JsonField claim = identity::find_json_field(claims_.value_or(""), source.name, false);
    return {.all = {claim.values.empty() ? "" : claim.values.back()}};
  }

  // Runs once per request. An invalid token means anonymous.
  std::optional<RequestError> verify_token() {
    std::string_view token;
    for (const Source& source : set_.jwt_sources) {
      if (std::optional<RequestError> fault =
              claims_ || !token.empty() ? std::nullopt : read(source, token)) {
        return fault;
      }
    }
    if (!claims_) {
      token.remove_prefix(equal_ignoring_case(token.substr(0, 7), "Bearer ") ? 7 : 0);
      claims_ = set_.jwt.verify(trim(token), system_now()).value_or("");
    }
    return std::nullopt;
  }

  const Request& request_;
  const policy::PolicySet& set_;
  policy::Resolver& resolver_;
  Values found_;
  std::optional<std::string> claims_;
};

bool may_hide_method(const Request& request) {
  return request.method == "POST" && media_of(request.head) != Media::other;
}

// The other methods that the request names. Sets `unclear` if its body could hide more.
std::vector<std::string> other_methods(const Request& request, bool& unclear) {
  std::vector<std::string> methods = identity::in_query(request.target, "_method").all;
  for (const http::Header& header : request.head.headers) {
    if (std::ranges::any_of(override_headers, [&](std::string_view name) {
          return header.name.size() == name.size() && same_variable(header.name, name);
        })) {
      for (std::string_view rest = header.value; !rest.empty();) {
        methods.emplace_back(take_until(rest, ','));
      }
    }
  }
  if (request.body && may_hide_method(request)) {
    const Values named = media_of(request.head) == Media::json
                             ? in_json(request.head, *request.body, "_method")
                             : in_form(request.head, *request.body, "_method");
    methods.insert(methods.end(), named.all.begin(), named.all.end());
    unclear = named.unclear;
  }
  if (methods.empty()) {
    return methods;
  }
  for (std::string& method : methods) {
    method = std::string(trim(method));
    std::ranges::transform(method, method.begin(), to_upper);
  }
  std::erase(methods, "");
  std::ranges::sort(methods);
  methods.erase(std::ranges::unique(methods).begin(), methods.end());
  return methods;
}

void describe(const Request& request, const policy::PolicySet& set, policy::Resolver& resolver) {
  resolver.start(set);
  resolver.set_ip(request.client);
  resolver.add_request(request.method, request.target, request.host);
}

bool reads_body(const policy::PolicySet& set, const policy::Resolver& resolver) {
  return set.reads_bodies && std::ranges::any_of(resolver.policies(), [&](policy::PolicyId policy) {
           return std::ranges::any_of(set.policies[policy].reads, [&](policy::AttributeId id) {
             return set.attributes[id].comes_from(Kind::form) || set.attributes[id].comes_from(Kind::json);
           });
         });
}

}  // namespace

bool needs_body(const Request& request, const policy::PolicySet& set, policy::Resolver& resolver) {
  describe(request, set, resolver);
  const auto leads_elsewhere = [&](std::string_view method) {
    const policy::Matches routes = resolver.routes_for(method);
    return routes.first != nullptr && routes != resolver.routes();
  };
  if (reads_body(set, resolver) ||
      (may_hide_method(request) && std::ranges::any_of(set.routes.distinct_methods(), leads_elsewhere))) {
    return true;
  }
  bool unclear = false;
  return set.reads_bodies && std::ranges::any_of(other_methods(request, unclear), leads_elsewhere);
}

std::optional<RequestError> resolve_request(const Request& request, const policy::PolicySet& set,
                                            policy::Resolver& resolver, store::Transaction& transaction) {
  Reader reader(request, set, resolver);
  const auto add_limits = [&](policy::Resolver::Reading reading) -> std::optional<RequestError> {
    if (std::optional<RequestError> fault = reader.read_all()) {
      return fault;
    }
    std::optional<Error> error = resolver.add_to(transaction, reading);
    // A request that lacks what a route counts by was most likely not meant for it.
    const bool ruled_out =
        reading == policy::Resolver::Reading::guessed && !resolver.missing_attribute().empty();
    return error && !ruled_out ? std::optional{RequestError{400, *std::move(error)}} : std::nullopt;
  };
  describe(request, set, resolver);
  std::optional<RequestError> fault = add_limits(policy::Resolver::Reading::named);
  const policy::Matches own_routes = resolver.routes();
  bool unclear = false;
  const std::vector<std::string> methods = other_methods(request, unclear);
  if (methods.size() > max_named_methods) {
    return RequestError{400, {"conflicting_field", "the request names too many methods; name one"}};
  }
  const auto add_method = [&](const std::string& method, policy::Resolver::Reading reading) {
    if (const policy::Matches routes = resolver.routes_for(method);
        !fault && routes.first != nullptr && routes != own_routes) {
      resolver.change_method(method);
      fault = add_limits(reading);
    }
  };
  for (const std::string& method : methods) {
    add_method(method, policy::Resolver::Reading::named);
  }
  for (std::size_t i = 0; unclear && i < set.routes.distinct_methods().size(); ++i) {
    add_method(set.routes.distinct_methods()[i], policy::Resolver::Reading::guessed);
  }
  return fault;
}

}  // namespace penstock::identity
