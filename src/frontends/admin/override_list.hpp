#pragma once

#include <functional>
#include <string>

#include "server/thread_context.hpp"

namespace penstock::server::admin {

// Writes one page of `GET /v1/overrides`. It works in short slices, between which the thread goes on
// deciding.
class OverrideList {
 public:
  // `on_done` is called from the loop with the page's JSON.
  OverrideList(ThreadContext& context, std::function<void(std::string_view)> on_done)
      : context_(context), on_done_(std::move(on_done)), timer_(context.loop(), [this] { write_slice(); }) {}

  // `target` may have the parameters `policy` and `after`.
  void start(std::string_view target);

 private:
  void write_slice();
  [[nodiscard]] bool is_wanted(const policy::LiveOverride& entry) const;
  void finish(bool has_more);

  ThreadContext& context_;
  std::function<void(std::string_view)> on_done_;
  std::string policy_;  // Empty for all.
  std::string prefix_;  // Of that policy's ids.
  std::string after_;   // The last id that has been passed.
  std::string json_;
  std::size_t listed_ = 0;
  net::Timer timer_;
};

}  // namespace penstock::server::admin
