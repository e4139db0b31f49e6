// example [REDIS_URL]

#include <future>
#include <iostream>
#include <penstock/limiter.hpp>

namespace {

using namespace std::chrono_literals;

const std::vector<penstock::Policy>& policies() {
  static const std::vector<penstock::Policy> all{
      {.name = "api", .per = {"tenant"}, .limits = {{.name = "hour", .numbers = {.rate = "2/hour"}}}},
      {.name = "llm",
       .per = {"tenant"},
       .limits = {
           {.name = "tokens",
            .numbers = {.rate = "10000/day"},
            .algorithm = penstock::Algorithm::sliding_log},
           {.name = "running", .numbers = {.max = 4}, .algorithm = penstock::Algorithm::concurrency}}}};
  return all;
}

// Reading a result that is an error throws. A service would look first, as run() does for the limiter.
void show(const penstock::Limiter& limiter) {
  for (int i = 0; i < 3; ++i) {
    const penstock::Admission admission = *limiter.admit("api", {{"tenant", "acme"}});
    std::cout << to_string(admission.reason) << ", " << admission.remaining << " left\n";
  }

  // A cost that is known only afterwards. The hold frees its slot on any way out of this function.
  penstock::Hold hold =
      *limiter.hold({.policies = {"llm"}, .attributes = {{"tenant", "acme"}}, .cost = 4000}, 5min);
  if (hold.allowed() && *hold.settle(1250)) {
    std::cout << "settled\n";
  }

  std::promise<penstock::Result<penstock::Decision>> answer;
  limiter.check_async(
      {.policies = {"api"}, .attributes = {{"tenant", "globex"}}},
      [&](penstock::Result<penstock::Decision> decision) { answer.set_value(std::move(decision)); });
  std::cout << answer.get_future().get()->limits.at(0).subject << " answered\n";
}

int run(const char* store) {
  const auto limiter = penstock::Limiter::from_policies(policies(), {.store = store, .store_timeout = 5s});
  if (!limiter) {
    std::cerr << limiter.error().message << '\n';
    return 1;
  }
  show(*limiter);
  return 0;
}

}  // namespace

int main(int count, char** words) {
  try {
    return run(count > 1 ? words[1] : "memory");
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
