#include "identity/request.hpp"

#include "base/error.hpp"
#include "identity/json_field.hpp"

namespace penstock::identity {
namespace {

using http::RequestError;
using policy::MethodSource;
using policy::Source;
using Kind = Source::Kind;

constexpr std::array<std::string_view, 3> override_headers{"X-HTTP-Method-Override", "X-HTTP-Method",
                                                           "X-Method-Override"};
constexpr std::size_t max_named_methods = 8;

// Reads attributes from their sources, for one request.
class AttributeReader {
 public:
  AttributeReader(const Request& request, const policy::PolicySet& set, policy::Resolver& resolver)
      : request_(request), set_(set), resolver_(resolver) {}

  // Reads the attributes that the resolver's policies use.
  std::optional<RequestError> read_all() {
    for (const policy::PolicyId policy : resolver_.policies()) {
      for (const policy::AttributeId id : set_.policies[policy].reads) {
        std::optional<RequestError> error = read(id);
        if (error && !set_.policies[policy].shadow) {
          return error;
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
      if (std::optional<RequestError> error = read(source, value)) {
        return error;
      }
      resolver_.set_attribute(id, value);
      if (is_in_body(source) && resolver_.attribute_values().has(id) &&
          body_conflicts(set_.attributes[id], source.kind, value)) {
        return RequestError{
            400, {"conflicting_field", "the body reads both as a form and as JSON; send one of them"}};
      }
    }
    return std::nullopt;
  }

  static bool is_in_body(const Source& source) {
    return source.kind == Kind::form || source.kind == Kind::json;
  }

  [[nodiscard]] bool body_conflicts(const policy::Attribute& attribute, Kind read_as,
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
      if (std::optional<RequestError> error = verify_token()) {
        return error;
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
          413, make_error("too_large", "the body is over 64 KiB, too large to find {} in; send a smaller one",
                          quote(source.name))};
    }
    const std::string what =
        source.kind == Kind::bearer
            ? "the bearer token"
            : fmt::format("{} field {}", policy::source_names.at(static_cast<std::size_t>(source.kind)),
                          quote(source.name));
    return RequestError{
        400, make_error("conflicting_field",
                        "{} could be read in more than one way; send it once, as plain text{}", what,
                        in_body ? ", in a well-formed body that is not compressed" : "")};
  }

  // Another spelling of the name never supplies the value, since a gateway that strips a client's header
  // knows only its real name.
  std::optional<RequestError> read_header(std::string_view name, std::string_view& value) const {
    value = request_.head.value(name);
    // A proxy drops such a header, so the app would never see the value that was counted.
    if (request_.head.lists("Connection", name)) {
      return RequestError{
          400, make_error("conflicting_header", "header {} is named in Connection; remove it there", name)};
    }
    for (const http::Header& header : request_.head.headers) {
      if (same_variable(header.name, name) && header.value != value) {
        return RequestError{400, make_error("conflicting_header",
                                            "header {} is given twice with different values, or in another "
                                            "spelling; send it once",
                                            name)};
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
        return in_query(request_.target, source.name);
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
    const JsonField claim = find_json_field(claims_.value_or(""), source.name, false);
    return {.all = {claim.values.empty() ? "" : claim.values.back()}};
  }

  // Sets `claims_`, once per request. A request with an invalid token is anonymous.
  std::optional<RequestError> verify_token() {
    if (claims_) {
      return std::nullopt;
    }
    std::string_view token;
    for (std::size_t i = 0; token.empty() && i < set_.jwt_sources.size(); ++i) {
      if (std::optional<RequestError> error = read(set_.jwt_sources[i], token)) {
        return error;
      }
    }
    token.remove_prefix(equal_ignoring_case(token.substr(0, 7), "Bearer ") ? 7 : 0);
    claims_ = set_.jwt.verify(trim(token), system_now()).value_or("");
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
std::vector<std::string> other_methods(const Request& request, bool& may_have_others) {
  std::vector<std::string> methods = in_query(request.target, "_method").all;
  for (const http::Header& header : request.head.headers) {
    const auto matches = [&](std::string_view name) { return same_variable(header.name, name); };
    if (std::ranges::any_of(override_headers, matches)) {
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
    may_have_others = named.may_have_others;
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

void start_resolver(const Request& request, const policy::PolicySet& set, policy::Resolver& resolver) {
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
  start_resolver(request, set, resolver);
  const auto leads_elsewhere = [&](std::string_view method) {
    const policy::Matches routes = resolver.routes_for(method);
    return routes.first != nullptr && routes != resolver.routes();
  };
  if (reads_body(set, resolver) ||
      (may_hide_method(request) && std::ranges::any_of(set.routes.distinct_methods(), leads_elsewhere))) {
    return true;
  }
  bool may_have_others = false;
  return set.reads_bodies && std::ranges::any_of(other_methods(request, may_have_others), leads_elsewhere);
}

std::optional<RequestError> resolve_request(const Request& request, const policy::PolicySet& set,
                                            policy::Resolver& resolver, store::Transaction& transaction) {
  AttributeReader reader(request, set, resolver);
  const auto add_limits = [&](MethodSource source) -> std::optional<RequestError> {
    if (std::optional<RequestError> error = reader.read_all()) {
      return error;
    }
    std::optional<Error> error = resolver.add_to(transaction, source);
    // A request that lacks what a route counts by was most likely not meant for it.
    const bool ruled_out = source == MethodSource::guessed && !resolver.missing_attribute().empty();
    return error && !ruled_out ? std::optional{RequestError{400, *std::move(error)}} : std::nullopt;
  };
  start_resolver(request, set, resolver);
  std::optional<RequestError> first_error = add_limits(MethodSource::named);
  const policy::Matches own_routes = resolver.routes();
  bool may_have_others = false;
  const std::vector<std::string> methods = other_methods(request, may_have_others);
  if (methods.size() > max_named_methods) {
    return RequestError{400, {"conflicting_field", "the request names too many methods; name one"}};
  }
  const auto add_method = [&](const std::string& method, MethodSource source) {
    if (const policy::Matches routes = resolver.routes_for(method);
        !first_error && routes.first != nullptr && routes != own_routes) {
      resolver.change_method(method);
      first_error = add_limits(source);
    }
  };
  for (const std::string& method : methods) {
    add_method(method, MethodSource::named);
  }
  for (std::size_t i = 0; may_have_others && i < set.routes.distinct_methods().size(); ++i) {
    add_method(set.routes.distinct_methods()[i], MethodSource::guessed);
  }
  return first_error;
}

}  // namespace penstock::identity
