#pragma once

#include "frontends/proxy/upstream.hpp"
#include "server/thread_context.hpp"

namespace penstock::server::proxy {

// Settles the hold of one request that the proxy has admitted. It outlives the client's connection, and
// so is a background task of the thread.
class Settlement final : public Connection, private Upstream::User {
 public:
  // How long to hold a request on `route`, which may be null; nothing if it needs no hold.
  static std::optional<Micros> length_for(const policy::Route* route, const store::Transaction& transaction);

  // `route` belongs to the job's policies. The result lasts until finish() or follow() is called.
  static Settlement& open(ThreadContext& context, ConnectionList& tasks, const engine::Job& admitted,
                          const policy::Route* route, Micros length);

  // Takes the status and the reported cost from the head of the app's response.
  void observe(const http::Head& response);

  // The request never reached the app, so no status can count against it.
  void observe_unsent();

  // The client has gone, and keeps its charge.
  void abandon() { abandoned_ = true; }

  // Settles the hold at its true cost.
  void finish();

  // Finishes a hold that was refused for a failure, and that the store may have opened even so.
  void cancel();

  // Reads the rest of the response for a client that has gone, and then finishes.
  void follow(std::unique_ptr<Upstream> upstream, bool in_body, bool bodiless);

  void tick(Deadline now) override;

 private:
  Settlement(ThreadContext& context, ConnectionList& tasks, const engine::Job& admitted,
             const policy::Route* route, Micros length);

  void on_upstream(Upstream& upstream) override;
  void send();
  void on_settled();

  ThreadContext& context_;
  ConnectionList& tasks_;
  engine::Job job_;
  const policy::Route* route_;
  Deadline expires_at_;
  bool waived_ = false;
  bool abandoned_ = false;
  std::optional<std::int64_t> reported_cost_;
  std::unique_ptr<Upstream> upstream_;
  bool in_body_ = false;
  bool bodiless_ = false;
  std::optional<Deadline> retry_at_;
  int tries_ = 0;
};

}  // namespace penstock::server::proxy
