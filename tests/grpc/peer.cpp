// grpc++ as the other end of ShouldRateLimit.
//
//   grpc_peer call TARGET [TOKEN [CA_FILE [CERT_FILE KEY_FILE]]]
//     Reads lines of `TIMEOUT_MS JSON`, and prints for each `CODE JSON` or `CODE MESSAGE`.
//   grpc_peer serve ADDRESS
//     An asynchronous server on one thread that answers OK and does nothing else, for the benchmark.

#include <google/protobuf/util/json_util.h>
#include <grpcpp/grpcpp.h>

#include <fstream>
#include <iostream>
#include <sstream>

#include "envoy.grpc.pb.h"

namespace {

namespace v3 = envoy::service::ratelimit::v3;

std::string text_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

int call(const std::string& target, const std::string& token, const grpc::SslCredentialsOptions& tls) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto channel = grpc::CreateCustomChannel(
      target, tls.pem_root_certs.empty() ? grpc::InsecureChannelCredentials() : grpc::SslCredentials(tls),
      arguments);
  const auto stub = v3::RateLimitService::NewStub(channel);
  int timeout_ms = 0;
  for (std::string json; std::cin >> timeout_ms && std::getline(std::cin, json);) {
    v3::RateLimitRequest request;
    if (const auto read = google::protobuf::util::JsonStringToMessage(json, &request); !read.ok()) {
      std::cerr << read << '\n';
      return 1;
    }
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::milliseconds{timeout_ms});
    if (!token.empty()) {
      context.AddMetadata("x-penstock-token", token);
    }
    v3::RateLimitResponse response;
    const grpc::Status status = stub->ShouldRateLimit(&context, request, &response);
    std::string answer = status.error_message();
    if (status.ok()) {
      static_cast<void>(google::protobuf::util::MessageToJsonString(response, &answer));
    }
    std::cout << status.error_code() << ' ' << answer << '\n' << std::flush;
  }
  return 0;
}

struct Slot {
  grpc::ServerContext context;
  v3::RateLimitRequest request;
  grpc::ServerAsyncResponseWriter<v3::RateLimitResponse> writer{&context};
  bool answered = false;
};

int serve(const std::string& address) {
  constexpr int waiting_slots = 256;
  v3::RateLimitService::AsyncService service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials()).RegisterService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  const auto await_call = [&] {
    auto* const slot = new Slot;
    service.RequestShouldRateLimit(&slot->context, &slot->request, &slot->writer, queue.get(), queue.get(),
                                   slot);
  };
  for (int i = 0; server && i < waiting_slots; ++i) {
    await_call();
  }
  v3::RateLimitResponse response;
  response.set_overall_code(v3::RateLimitResponse::OK);
  void* tag = nullptr;
  for (bool ok = false; server && queue->Next(&tag, &ok);) {
    auto* const slot = static_cast<Slot*>(tag);
    if (!ok || slot->answered) {
      delete slot;
      continue;
    }
    await_call();
    slot->answered = true;
    slot->writer.Finish(response, grpc::Status::OK, slot);
  }
  return 1;
}

}  // namespace

int main(int count, char** words) {
  std::vector<std::string> arguments(words + 1, words + count);
  arguments.resize(6);
  if (arguments[0] == "serve") {
    return serve(arguments[1]);
  }
  return call(arguments[1], arguments[2],
              {.pem_root_certs = text_of(arguments[3]),
               .pem_private_key = text_of(arguments[5]),
               .pem_cert_chain = text_of(arguments[4])});
}
