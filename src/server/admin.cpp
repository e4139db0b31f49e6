#include <fmt/core.h>

#include "json/write.hpp"
#include "policy/path.hpp"
#include "server/access.hpp"
#include "server/api.hpp"

namespace penstock::server {
namespace {

class AdminConnection final : public http::Connection {
 public:
  AdminConnection(Site& site, http::Arrival arrival) : http::Connection(site, std::move(arrival)) {}

 private:
  void on_request(const http::Head& head, std::string_view /*body*/) override {
    const std::string_view path = policy::path_of(head.target);
    const std::optional<http::Fault> fault = check_token(site().config().server.admin, head);
    if (path == "/healthz") {
      start_response(200);
      finish_response(R"({"status":"ok"})");
    } else if (path == "/readyz") {
      answer_readiness(!fault);
    } else if (fault) {
      respond_with(fault->status, fault->error);
    } else {
      respond_with(404,
                   {"not_found", fmt::format("there is no {} here; use /healthz or /readyz", quote(path))});
    }
  }

  // 200 even while degraded, or an orchestrator would remove every instance at once. A probe needs no
  // token, but then is not told the store's address.
  void answer_readiness(bool in_detail) {
    const std::optional<store::Trouble> trouble = site().engine().trouble();
    std::string body = R"({"status":"ok","store":"available")";
    if (trouble) {
      body = fmt::format(R"({{"status":"degraded","store":"{}")",
                         trouble->kind == store::Failure::overloaded ? "overloaded" : "unavailable");
    }
    if (trouble && in_detail) {
      body += R"(,"detail":)";
      json::append_string(body, trouble->why);
    }
    start_response(200);
    finish_response(body + "}");
  }
};

}  // namespace

std::unique_ptr<Connection> make_admin_connection(Site& site, http::Arrival arrival) {
  return std::make_unique<AdminConnection>(site, std::move(arrival));
}

}  // namespace penstock::server
