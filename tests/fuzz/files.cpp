// What comes from a file.

#include <sodium.h>

#include <filesystem>
#include <fstream>

#include "base/text.hpp"
#include "frontends/envoy/config_files.hpp"
#include "policy/summary.hpp"
#include "replay/replay.hpp"
#include "store/memory/entry.hpp"
#include "targets.hpp"

namespace penstock::fuzz {
namespace {

void use(const Result<config::Config>& config) {
  if (!config) {
    require(!config.error().message.empty(), "an error says why");
    return;
  }
  policy::for_each_limit(*config->policies, [](const policy::LimitSummary& limit) {
    if (limit.rule && of(*limit.rule).is_rate()) {
      const algorithms::Rule& rule = *limit.rule;
      const algorithms::Definition& algorithm = of(rule);
      require(algorithm.peak_per_window(rule) >= 0 && !policy::format_numbers(rule).empty(),
              "a rule has a peak");
      algorithms::State state = algorithm.fresh(rule, system_now());
      if (rule.algorithm != Algorithm::sliding_log && algorithm.fits(rule, state, {})) {
        state = algorithm.add(rule, state, rule.capacity);
        require(algorithm.retry_after(rule, state, {}) > Micros::zero(), "a full limit has a wait");
      }
    }
  });
}

}  // namespace

// Texts that could name other files are passed over.
void policy_file(std::string_view bytes) {
  if (bytes.find("_file") == std::string_view::npos && bytes.find("config") == std::string_view::npos) {
    use(config::load_text(std::string(bytes), "/dev/null/policy.yaml"));
  }
}

void envoy_file(std::string_view bytes) {
  use(config::load_text("{}", "flags",
                        {.envoy_config = TempFile(bytes).path(), .read_envoy = server::envoy::read_files}));
}

// The bytes are the entries. They get a header and a checksum, so that they are read.
void snapshot(std::string_view bytes) {
  std::string whole = std::string("PENSTOCK\0\0\0\1", 12) + std::string(16, 's') + std::string(bytes);
  std::array<unsigned char, 32> checksum{};
  crypto_generichash(checksum.data(), checksum.size(), reinterpret_cast<const unsigned char*>(whole.data()),
                     whole.size(), nullptr, 0);
  whole.append(checksum.begin(), checksum.end());
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("penstock-fuzz-" + std::to_string(::getpid()));
  std::filesystem::create_directory(folder);
  std::ofstream(folder / "state", std::ios::binary) << whole;
  {
    const Instant now = std::chrono::sys_days{std::chrono::year{2026} / 1 / 1};
    store::memory::MemoryStore store({.max_keys = 1, .clock = [&] { return now; }});
    engine::PolicyRegistry registry(config::load_limit("1/s")->policies);
    const store::Replica overrides = registry.replica();
    require(!store::memory::Snapshot::claim(folder / "state")->restore(store, &overrides),
            "a damaged snapshot is set aside");
    store.walk([&](const auto& /*owner*/,
                   const auto& entry) { require(entry.used_share(now) <= 1, "a share is a part"); },
               [] { return true; });
  }
  std::filesystem::remove_all(folder);
}

// A first line that holds a `$` is the log's format. Other bytes reach every format through its detection.
void logs(std::string_view bytes) {
  replay::Input input;
  if (std::string_view rest = bytes; take_until(rest, '\n').find('$') != std::string_view::npos) {
    input.format = take_until(bytes, '\n');
  }
  const TempFile log(bytes);
  input.logs = {log.path()};
  static_cast<void>(
      replay::run(context().config(), input, {.against = context().config(), .compare_algorithms = true}));
  // Without trusted proxies, the client of a forwarding chain is guessed.
  static const Result<config::Config> untrusting = config::load_limit("1/s");
  static_cast<void>(replay::run(*untrusting, input, {}));
}

}  // namespace penstock::fuzz
