#include "server/identity/identity.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "json/find.hpp"

namespace penstock::server::identity {
namespace {

using http::Fault;
using policy::Source;
using Kind = Source::Kind;

constexpr std::array<std::string_view, 3> override_headers{"X-HTTP-Method-Override", "X-HTTP-Method",
                                                           "X-Method-Override"};
constexpr std::size_t max_named_methods = 8;

// Reads attributes from their sources, for one request.
class Reader {
 public:
  Reader(const Request& request, const policy::PolicySet& set, policy::Query& query)
      : request_(request), set_(set), query_(query) {}

  // Sets those that the query's policies use.
  std::optional<Fault> read_all() {
    for (const policy::PolicyId policy : query_.policies()) {
      for (const policy::AttributeId id : set_.policies[policy].reads) {
        std::optional<Fault> fault = read(id);
        if (fault && !set_.policies[policy].shadow) {
          return fault;
        }
      }
    }
    return std::nullopt;
  }

 private:
  std::optional<Fault> read(policy::AttributeId id) {
    for (const Source& source : set_.attributes[id].sources) {
      if (query_.facts().has(id)) {
        break;
      }
      std::string_view value;
      if (std::optional<Fault> fault = read(source, value)) {
        return fault;
      }
      query_.set_attribute(id, value);
      if (is_in_body(source) && query_.facts().has(id) &&
          body_says_otherwise(set_.attributes[id], source.kind, value)) {
        return Fault{400,
                     {"conflicting_field", "the body reads both as a form and as JSON; send one of them"}};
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
  std::optional<Fault> read(const Source& source, std::string_view& value) {
    if (source.kind == Kind::header) {
      return read_header(source.name, value);
    }
    if (source.kind == Kind::claim) {
      if (std::optional<Fault> fault = verify_token()) {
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
      return Fault{
          413,
          {"too_large", fmt::format("the body is over 64 KiB, too large to find {} in; send a smaller one",
                                    quote(source.name))}};
    }
    const std::string what =
        source.kind == Kind::bearer
            ? "the bearer token"
            : fmt::format("{} field {}", policy::source_names.at(static_cast<std::size_t>(source.kind)),
                          quote(source.name));
    return Fault{400,
                 {"conflicting_field",
                  fmt::format("{} could be read in more than one way; send it once, as plain text{}", what,
                              in_body ? ", in a well-formed body that is not compressed" : "")}};
  }

  // A lookalike never supplies a value, since a gateway that strips a client's header knows only its real
  // name.
  std::optional<Fault> read_header(std::string_view name, std::string_view& value) const {
    value = request_.head.value(name);
    // A proxy drops such a header, so the app would never see the value that was counted.
    if (request_.head.lists("Connection", name)) {
      return Fault{
          400,
          {"conflicting_header", fmt::format("header {} is named in Connection; remove it there", name)}};
    }
    for (const http::Header& header : request_.head.headers) {
      if (header.name.size() == name.size() && header.value != value && same_variable(header.name, name)) {
        return Fault{400,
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
        return policy::in_query(request_.target, source.name);
      case Kind::param:
        return {.all = {query_.parameter(source.name)}};
      case Kind::form:
        return request_.body ? in_form(request_.head, *request_.body, source.name) : Values{};
      case Kind::json:
        return request_.body ? in_json(request_.head, *request_.body, source.name) : Values{};
      case Kind::claim:
      case Kind::header:
        break;
    }
    // The issuer wrote these. As in JSON at large, the last of a repeated key counts.
    const json::Found claim = json::find(claims_.value_or(""), source.name, false);
    return {.all = {claim.values.empty() ? "" : claim.values.back()}};
  }

  // Once a request. A token that fails leaves it anonymous.
  std::optional<Fault> verify_token() {
    std::string_view token;
    for (const Source& source : set_.jwt_sources) {
      if (std::optional<Fault> fault = claims_ || !token.empty() ? std::nullopt : read(source, token)) {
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
  policy::Query& query_;
  Values found_;
  std::optional<std::string> claims_;
};

bool may_hide_method(const Request& request) {
  return request.method == "POST" && media_of(request.head) != Media::other;
}

// The other methods that the request names. Sets `unclear` if its body could hide more.
std::vector<std::string> other_methods(const Request& request, bool& unclear) {
  std::vector<std::string> methods = policy::in_query(request.target, "_method").all;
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

void describe(const Request& request, const policy::PolicySet& set, policy::Query& query) {
  query.start(set);
  query.set_ip(request.client);
  query.add_request(request.method, request.target, request.host);
}

bool reads_body(const policy::PolicySet& set, const policy::Query& query) {
  return set.reads_bodies && std::ranges::any_of(query.policies(), [&](policy::PolicyId policy) {
           return std::ranges::any_of(set.policies[policy].reads, [&](policy::AttributeId id) {
             return set.attributes[id].comes_from(Kind::form) || set.attributes[id].comes_from(Kind::json);
           });
         });
}

}  // namespace

bool needs_body(const Request& request, const policy::PolicySet& set, policy::Query& query) {
  describe(request, set, query);
  const auto leads_elsewhere = [&](std::string_view method) {
    const policy::Matches routes = query.routes_for(method);
    return routes.first != nullptr && routes != query.routes();
  };
  if (reads_body(set, query) ||
      (may_hide_method(request) && std::ranges::any_of(set.routes.distinct_methods(), leads_elsewhere))) {
    return true;
  }
  bool unclear = false;
  return set.reads_bodies && std::ranges::any_of(other_methods(request, unclear), leads_elsewhere);
}

std::optional<Fault> write_bill(const Request& request, const policy::PolicySet& set, policy::Query& query,
                                store::Bill& bill) {
  Reader reader(request, set, query);
  const auto add_charges = [&]() -> std::optional<Fault> {
    if (std::optional<Fault> fault = reader.read_all()) {
      return fault;
    }
    std::optional<Error> error = query.add_to(bill);
    return error ? std::optional{Fault{400, *std::move(error)}} : std::nullopt;
  };
  bill.clear();
  describe(request, set, query);
  std::optional<Fault> fault = add_charges();
  const policy::Matches own_routes = query.routes();
  bool unclear = false;
  const std::vector<std::string> methods = other_methods(request, unclear);
  if (methods.size() > max_named_methods) {
    return Fault{400, {"conflicting_field", "the request names too many methods; name one"}};
  }
  const auto add_method = [&](const std::string& method, bool guessed) {
    if (const policy::Matches routes = query.routes_for(method);
        !fault && routes.first != nullptr && routes != own_routes) {
      query.change_method(method);
      fault = add_charges();
      // A request that lacks what a route counts by was most likely not meant for it.
      fault = guessed && fault && fault->error.code == "missing_attribute" ? std::nullopt : fault;
    }
  };
  for (const std::string& method : methods) {
    add_method(method, false);
  }
  for (std::size_t i = 0; unclear && i < set.routes.distinct_methods().size(); ++i) {
    add_method(set.routes.distinct_methods()[i], true);
  }
  return fault;
}

}  // namespace penstock::server::identity
