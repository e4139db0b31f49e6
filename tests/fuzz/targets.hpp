#pragma once

#include <map>
#include <string_view>

#include "server/thread_context.hpp"

// Each target feeds any bytes to one parser and to what follows it, and aborts if a promise is broken.
namespace penstock::fuzz {

using Target = void (*)(std::string_view bytes);

const std::map<std::string_view, Target>& targets();

void require(bool promise, std::string_view what);

// A file in memory.
class TempFile {
 public:
  explicit TempFile(std::string_view bytes);
  [[nodiscard]] std::string path() const { return "/proc/self/fd/" + std::to_string(file_.get()); }

 private:
  Descriptor file_;
};

// A server's thread, with a policy file that uses every feature and a small memory store.
server::ThreadContext& context();

// Runs a job whose transaction is complete, and writes the answer to a Charge.
void decide(engine::Job& job);

// In wire.cpp.
void http(std::string_view bytes);
void resp(std::string_view bytes);
void grpc(std::string_view bytes);
void envoy_request(std::string_view bytes);
void check(std::string_view bytes);
void address(std::string_view bytes);
void path(std::string_view bytes);
void jwt(std::string_view bytes);
void ticket(std::string_view bytes);
void usage(std::string_view bytes);

// In files.cpp.
void policy_file(std::string_view bytes);
void envoy_file(std::string_view bytes);
void snapshot(std::string_view bytes);
void logs(std::string_view bytes);

// In admin.cpp.
void admin_look_up(std::string_view bytes);
void refusal_report(std::string_view bytes);

// In policy_tests.cpp.
void policy_test_file(std::string_view bytes);

inline constexpr std::string_view jwt_secret = "0123456789abcdef0123456789abcdef";

}  // namespace penstock::fuzz
