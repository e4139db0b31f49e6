#include "frontends/admin/connection.hpp"

#include <boost/json/serialize.hpp>
#include <utility>

#include "base/error.hpp"
#include "frontends/admin/access.hpp"
#include "frontends/admin/override_list.hpp"
#include "frontends/admin/service.hpp"
#include "frontends/admin/views.hpp"
#include "frontends/web_assets.hpp"
#include "policy/path.hpp"
#include "server/http_connection.hpp"

namespace penstock::server::admin {
namespace {

constexpr std::string_view page_headers =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'\r\n"
    "X-Content-Type-Options: nosniff\r\nReferrer-Policy: no-referrer\r\nCache-Control: no-cache\r\n";

bool is_get_or_head(const http::Head& head) { return head.method == "GET" || head.method == "HEAD"; }

// These requests are answered from this process's copy of the live overrides.
bool needs_all_overrides(const http::Head& head, std::string_view path) {
  return head.method == "GET" ? path == "/v1/overrides"
                              : path == "/v1/unblock" || path == "/v1/overrides/remove";
}

// The dashboard's files are static, so they need no token.
std::string_view dashboard_file(std::string_view path) {
  const std::string_view name = path == "/" ? "dashboard.html" : path.substr(1);
  return name.starts_with("report") || web::asset(name).empty() ? "" : name;
}

std::string_view media_type_of(std::string_view file) {
  if (file.ends_with(".html")) {
    return "text/html; charset=utf-8";
  }
  return file.ends_with(".css") ? "text/css; charset=utf-8" : "text/javascript; charset=utf-8";
}

// Returns what the log calls the author of a change.
std::string describe(const Caller& caller, const std::optional<net::IpAddress>& peer) {
  std::string place = peer ? "" : "a local caller";
  if (peer) {
    peer->append_to(place);
  }
  return caller.name.empty() ? place : fmt::format("{} ({})", caller.name, place);
}

class AdminConnection final : public HttpConnection {
 public:
  AdminConnection(ThreadContext& context, NothingShared& /*shared*/, AcceptedSocket accepted)
      : HttpConnection(context, std::move(accepted)),
        service_(context, [this](Result<boost::json::object> answer) { on_answer(std::move(answer)); }),
        list_(context,
              [this](std::string_view page) {
                start_response(200);
                finish_response(page);
              }),
        sender_(context.loop(), [this] { send_answer(); }) {}

  // The admin port answers probes and scrapes until the exit, so only a request in progress is waited for.
  [[nodiscard]] bool delays_exit() const override { return phase() != Phase::idle; }

 private:
  void on_request(const http::Head& head, std::string_view body) override {
    const std::string_view path = policy::path_of(head.target);
    const std::variant<Caller, http::RequestError> access = identify_caller(listener(), head);
    const auto* const denial = std::get_if<http::RequestError>(&access);
    if (path == "/healthz") {
      start_response(200);
      finish_response(R"({"status":"ok"})");
    } else if (path == "/readyz") {
      answer_readiness(denial == nullptr);
    } else if (const std::string_view file = dashboard_file(path); !file.empty() && is_get_or_head(head)) {
      start_response(200) += page_headers;
      finish_response(web::asset(file), media_type_of(file));
    } else if (denial == nullptr) {
      serve_api(head, path, body, std::get<Caller>(access));
    } else if (path == "/metrics" && denial->status == 403) {
      // The metrics name no subject, and a scraper may know this machine by any name.
      serve_api(head, path, body, {.may_write = false});
    } else {
      respond_with(denial->status, denial->error);
    }
  }

  void serve_api(const http::Head& head, std::string_view path, std::string_view body, const Caller& caller) {
    if (path == "/metrics" || path == "/v1/status" || path == "/v1/refusals") {
      show(head, path, caller);
    } else if (head.method == "POST" && !caller.may_write && AdminService::serves(path) &&
               AdminService::makes_changes(path)) {
      respond_with(403, make_error("read_only", "the token {} may only read; use one whose role is write",
                                   quote(caller.name)));
    } else if (needs_all_overrides(head, path) && context().engine().stores().awaits_overrides()) {
      respond_with(503, {"store_unavailable",
                         "the live overrides have not been read from Redis, so the answer could be wrong; "
                         "the log says why"});
    } else if (head.method == "GET" && path == "/v1/overrides") {
      list_.start(head.target);
    } else if (!AdminService::serves(path)) {
      respond_with(404, make_error("not_found",
                                   "there is no {} here; use /v1/explain, /v1/reset, /v1/block, "
                                   "/v1/unblock, /v1/overrides, /v1/overrides/remove, /v1/refusals, "
                                   "/v1/status, /metrics, /healthz or /readyz",
                                   quote(path)));
    } else if (head.method != "POST") {
      respond_with(405, {"method_not_allowed", "this endpoint takes a JSON body; use POST"},
                   path == "/v1/overrides" ? "Allow: GET, POST\r\n" : "Allow: POST\r\n");
    } else {
      service_.post(path, body, describe(caller, peer()));
    }
  }

  void show(const http::Head& head, std::string_view path, const Caller& caller) {
    if (!is_get_or_head(head)) {
      respond_with(405, {"method_not_allowed", "this endpoint only shows; use GET"}, "Allow: GET, HEAD\r\n");
    } else if (path == "/v1/refusals") {
      service_.list_refusals();
    } else if (path == "/metrics") {
      start_response(200) += "Cache-Control: no-store\r\n";
      finish_response(render_metrics(context()), "text/plain; version=0.0.4; charset=utf-8");
    } else {
      start_response(200) += "Cache-Control: no-store\r\n";
      finish_response(printable_json(render_status(context(), caller)));
    }
  }

  // Sending is deferred, since the next request would clear AdminService's state mid-call.
  void on_answer(Result<boost::json::object> answer) {
    answer_ = std::move(answer);
    sender_.soon();
  }

  void send_answer() {
    if (const Result<boost::json::object> answer = std::exchange(answer_, Error{})) {
      start_response(200) += "Cache-Control: no-store\r\n";
      finish_response(printable_json(serialize(*answer)));
    } else {
      respond_with(answer.error().code == "store_unavailable" ? 503 : 400, answer.error());
    }
  }

  void answer_readiness(bool in_detail) {
    const Readiness readiness = readiness_of(context(), in_detail);
    start_response(readiness.is_ready ? 200 : 503);
    finish_response(readiness.body);
  }

  AdminService service_;
  OverrideList list_;
  Result<boost::json::object> answer_ = Error{};
  net::Timer sender_;
};

}  // namespace

Result<std::unique_ptr<Frontend>> make_frontend(ThreadContext& context, ConnectionList& /*connections*/) {
  return SimpleFrontend<AdminConnection, NothingShared>::make(context);
}

}  // namespace penstock::server::admin
