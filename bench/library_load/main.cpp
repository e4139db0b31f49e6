// Loads the library, and prints one line of numbers. It exits with 1 on a wrong answer.
//
//   library_load calls map|admit|check THREADS SECONDS   calls a second, over a million subjects
//   library_load memory SUBJECTS FOLDER                  bytes a subject; the longest call in microseconds
//                                                        while the store grows, is saved and expires; and
//                                                        the longest pause of a loop that does nothing
//   library_load flood MAX_KEYS allow|deny               nanoseconds a new subject below the cap, and at it

#include <unistd.h>

#include <atomic>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <mutex>
#include <penstock/limiter.hpp>
#include <thread>
#include <unordered_map>

namespace {

using namespace std::chrono_literals;
using Monotonic = std::chrono::steady_clock;

constexpr std::uint64_t subjects = 1'000'000;
constexpr std::int64_t burst = 1'000'000;
constexpr std::string_view policy =
    "policies: {api: {per: tenant, limits: {day: {rate: 48/day, burst: 1000000}}}}\n";

void require(bool condition, std::string_view otherwise) {
  if (!condition) {
    std::cerr << otherwise << '\n';
    std::_Exit(1);
  }
}

// Short enough for std::string to hold without the heap, which favours the map.
class Namer {
 public:
  const std::string& operator()(std::uint64_t number) {
    std::array<char, 20> digits{};
    name_.resize(prefix.size());
    name_.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
    return name_;
  }

 private:
  static constexpr std::string_view prefix = "tenant-";
  std::string name_{prefix};
};

// What one would write without a library.
class MapLimiter {
 public:
  std::int64_t take(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const Monotonic::time_point now = Monotonic::now();
    Bucket& bucket = buckets_.try_emplace(key, Bucket{burst, now}).first->second;
    bucket.tokens = std::min<double>(
        burst, bucket.tokens + std::chrono::duration<double>(now - bucket.at).count() / 1800);
    bucket.at = now;
    return bucket.tokens >= 1 ? static_cast<std::int64_t>(--bucket.tokens) : -1;
  }

 private:
  struct Bucket {
    double tokens;
    Monotonic::time_point at;
  };

  std::mutex mutex_;
  std::unordered_map<std::string, Bucket> buckets_;
};

penstock::Limiter open(const std::string& yaml, const penstock::LimiterOptions& options) {
  penstock::Result<penstock::Limiter> limiter = penstock::Limiter::from_yaml(yaml, options);
  require(limiter.has_value(), limiter ? "" : limiter.error().message);
  return *std::move(limiter);
}

std::int64_t admit(const penstock::Limiter& limiter, const std::string& tenant) {
  const penstock::Result<penstock::Admission> admission = limiter.admit("api", {{"tenant", tenant}});
  return admission && admission->allowed && !admission->degraded ? admission->remaining : -1;
}

std::int64_t check(const penstock::Limiter& limiter, const std::string& tenant) {
  thread_local penstock::Check asked{.policies = {"api"}, .attributes = {{"tenant", ""}}};
  thread_local penstock::Decision decision;
  asked.attributes.front().second = tenant;
  return !limiter.check(asked, decision) && decision.allowed ? decision.limits.at(0).remaining : -1;
}

// `take` returns what remains, or -1 for a refusal.
template <typename Take>
void count_calls(Take take, unsigned threads, std::chrono::seconds length) {
  const auto taken_so_far = [&] {
    Namer name;
    std::int64_t taken = 0;
    for (std::uint64_t i = 0; i < subjects; ++i) {
      taken += burst - take(name(i));
    }
    return taken;
  };
  const std::int64_t before = taken_so_far();
  std::atomic<std::int64_t> calls = 0;
  const Monotonic::time_point began = Monotonic::now();
  {
    std::vector<std::jthread> workers(threads);
    for (std::uint64_t seed = 0; std::jthread & worker : workers) {
      worker = std::jthread([&, chance = ++seed]() mutable {
        constexpr int run = 10'000;
        for (Namer name; Monotonic::now() - began < length; calls += run) {
          for (int i = 0; i < run; ++i) {
            chance = chance * 6364136223846793005 + 1442695040888963407;
            require(take(name((chance >> 32) % subjects)) >= 0, "a call was refused");
          }
        }
      });
    }
  }
  const std::chrono::duration<double> took = Monotonic::now() - began;
  require(taken_so_far() - before == calls + std::int64_t{subjects}, "not every call was counted once");
  std::cout << static_cast<double>(calls) / took.count() << '\n';
}

std::int64_t resident_bytes() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * ::sysconf(_SC_PAGESIZE);
}

// Calls `step` until `done`, which is asked now and then. Returns the longest step in microseconds.
template <typename Step, typename Done>
std::int64_t longest_of(Step step, Done done) {
  const Monotonic::time_point began = Monotonic::now();
  Monotonic::duration longest{};
  while (!done()) {
    Monotonic::time_point last = Monotonic::now();
    require(last - began < 300s, "a phase did not end");
    for (int i = 0; i < 10'000; ++i) {
      step();
      const Monotonic::time_point now = Monotonic::now();
      longest = std::max(longest, now - std::exchange(last, now));
    }
  }
  return std::chrono::ceil<std::chrono::microseconds>(longest).count();
}

void measure_memory(std::int64_t count, const std::filesystem::path& folder) {
  const std::filesystem::path snapshot = folder / "snapshot";
  std::atomic<std::chrono::hours> skipped{};
  const std::int64_t empty = resident_bytes();
  const penstock::Limiter limiter = open(
      std::string(policy) + "store: {snapshot_interval: 8s, snapshot: '" + snapshot.string() + "'}",
      {.clock = [&] { return std::chrono::system_clock::now() + skipped.load(); }, .max_keys = 2 * count});
  Namer name;
  std::uint64_t next = 0;
  const auto add = [&] { require(admit(limiter, name(next++)) == burst - 1, "a new subject was not new"); };
  const std::int64_t growing = longest_of(add, [&] { return std::cmp_greater_equal(next, count); });
  const std::int64_t full = resident_bytes();
  const auto subjects_held = static_cast<std::int64_t>(next);
  const auto revisit = [&] { require(admit(limiter, name(++next % 100'000)) >= 0, "a call was refused"); };
  std::filesystem::remove(snapshot);
  const std::int64_t saving = longest_of(revisit, [&] { return std::filesystem::exists(snapshot); });
  skipped = 24h;
  const std::int64_t expiring =
      longest_of(revisit, [&] { return resident_bytes() - empty < (full - empty) / 8 + 8'000'000; });
  const std::int64_t idle =
      longest_of([] {}, [until = Monotonic::now() + 5s] { return Monotonic::now() > until; });
  std::cout << static_cast<double>(full - empty) / static_cast<double>(subjects_held) << ' ' << growing << ' '
            << saving << ' ' << expiring << ' ' << idle << '\n';
}

// The store fills to nine tenths of its cap, and later takes as many new subjects again while it is full.
void measure_flood(std::size_t max_keys, const std::string& on_store_error) {
  const penstock::Limiter limiter =
      open("policies: {api: {per: tenant, on_store_error: " + on_store_error + ", limits: {day: 48/day}}}",
           {.max_keys = max_keys});
  Namer name;
  std::uint64_t next = 0;
  const auto nanoseconds_each = [&](std::size_t count, std::optional<std::int64_t> expected) {
    const Monotonic::time_point began = Monotonic::now();
    for (std::size_t i = 0; i < count; ++i) {
      const std::int64_t remaining = admit(limiter, name(next++));
      require(remaining == expected.value_or(remaining), "a new subject got the wrong answer");
    }
    return std::chrono::duration<double, std::nano>(Monotonic::now() - began).count() /
           static_cast<double>(count);
  };
  const double below = nanoseconds_each(max_keys / 10 * 9, 47);
  nanoseconds_each(max_keys / 5, std::nullopt);
  const double at_cap = nanoseconds_each(max_keys / 10 * 9, on_store_error == "deny" ? -1 : 47);
  std::cout << below << ' ' << at_cap << '\n';
}

void run(const std::vector<std::string>& words) {
  if (words.at(0) == "memory") {
    measure_memory(std::stoll(words.at(1)), words.at(2));
    return;
  }
  if (words.at(0) == "flood") {
    measure_flood(std::stoull(words.at(1)), words.at(2));
    return;
  }
  const auto threads = static_cast<unsigned>(std::stoul(words.at(2)));
  const std::chrono::seconds length{std::stoi(words.at(3))};
  const penstock::Limiter limiter = open(std::string(policy), {.max_keys = 2 * subjects});
  if (MapLimiter map; words.at(1) == "map") {
    count_calls([&](const std::string& name) { return map.take(name); }, threads, length);
  } else if (words.at(1) == "admit") {
    count_calls([&](const std::string& name) { return admit(limiter, name); }, threads, length);
  } else {
    count_calls([&](const std::string& name) { return check(limiter, name); }, threads, length);
  }
}

}  // namespace

int main(int count, char** words) {
  try {
    run({words + 1, words + count});
  } catch (const std::exception& error) {
    require(false, error.what());
  }
}
