// The commands that read logs.

#include <unistd.h>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/report.hpp"

namespace penstock::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;

// SA_RESTART is left off, so that a signal also ends a read from a pipe.
void catch_interruptions() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { interrupted = 1; };
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    ::sigaction(signal, &action, nullptr);
  }
}

// Draws on standard error, if that is a terminal.
class ProgressBar {
 public:
  explicit ProgressBar(bool enabled) : shown_(enabled && ::isatty(STDERR_FILENO) == 1) {}

  void show(std::int64_t done, std::int64_t total) {
    constexpr std::int64_t width = 30;
    if (!shown_ || Monotonic::now() < next_) {
      return;
    }
    next_ = Monotonic::now() + std::chrono::milliseconds{100};
    const std::string bar =
        total == 0 ? ""
                   : fmt::format("[{:<{}}] {:>3}%  ",
                                 std::string(static_cast<std::size_t>(done * width / total), '#'), width,
                                 done * 100 / total);
    fmt::print(stderr, "\r{}{} MB", bar, with_commas(done / 1'000'000));
  }

  void erase() const {
    if (shown_) {
      fmt::print(stderr, "\r\x1b[K");
    }
  }

 private:
  bool shown_;
  Deadline next_;
};

Result<replay::Input> input_of(const LogArguments& arguments, ProgressBar& bar) {
  replay::Input input = arguments.input;
  for (const std::string& pair : arguments.fields) {
    std::string_view field = pair;
    const std::string name(take_until(field, '='));
    if (name.empty() || field.empty() || !input.fields.emplace(name, field).second) {
      return make_error("bad_field", "--field is {}; give each attribute once, like tenant=http_x_tenant",
                        quote(pair));
    }
  }
  input.on_progress = [&bar](std::int64_t done, std::int64_t total) {
    bar.show(done, total);
    return interrupted == 0 && std::ferror(stdout) == 0;
  };
  catch_interruptions();
  return input;
}

// `--html access.log` is an easy slip, and would destroy the log.
std::optional<std::string> check_page_path(const std::string& path) {
  std::string start(16, '\0');
  std::error_code ignored;
  const File old(std::filesystem::is_regular_file(path, ignored) ? std::fopen(path.c_str(), "rbe") : nullptr);
  start.resize(old ? std::fread(start.data(), 1, start.size(), old.get()) : 0);
  if (!start.empty() && !lowered(start).starts_with("<!doctype html")) {
    return fmt::format("--html would overwrite {}, which is no report; name another file", printable(path));
  }
  const std::filesystem::path folder = std::filesystem::absolute(path, ignored).parent_path();
  if (!std::filesystem::exists(path, ignored) && ::access(folder.c_str(), W_OK) != 0) {
    return fmt::format("cannot write {}: {}", printable(path), describe_errno(errno));
  }
  return std::nullopt;
}

int write_page(const std::string& path, std::string_view page) {
  const File file(std::fopen(path.c_str(), "wbe"));
  if (!file || std::fwrite(page.data(), 1, page.size(), file.get()) != page.size() ||
      std::fflush(file.get()) != 0) {
    return fail(fmt::format("cannot write {}: {}", printable(path), describe_errno(errno)));
  }
  return 0;
}

int print_report(const boost::json::object& report, const LogArguments& arguments) {
  if (arguments.json) {
    print(stdout, printable_json(serialize(report)));
  } else if (!arguments.decisions) {
    print(stdout, trim(report_as_text(report)));
  }
  const int status = finish_output();
  for (const boost::json::value& error : report.at("faults").as_array()) {
    print(stderr, error.as_string());
  }
  // The decisions take the place of the report, which would hold the warnings.
  if (arguments.decisions && !arguments.json) {
    for (const boost::json::value& warning : report.at("input").at("warnings").as_array()) {
      print(stderr, "warning: " + std::string(warning.as_string()));
    }
  }
  return std::max(status, arguments.html ? write_page(*arguments.html, report_as_html(report)) : 0);
}

}  // namespace

int replay(Arguments arguments, const LogArguments& logs) {
  // The file's store is the live one, so Redis is used only where the flag asks for it.
  arguments.overrides.store = arguments.overrides.store.value_or("memory");
  arguments.overrides.listening = false;
  arguments.overrides.opens_named_stores = false;
  const Result<config::Config> config = load(arguments);
  ProgressBar bar(!logs.decisions || ::isatty(STDOUT_FILENO) == 0);
  const Result<replay::Input> input = input_of(logs, bar);
  if (!config || !input) {
    return fail(config ? input.error().message : config.error().message);
  }
  if (const std::optional<std::string> error = logs.html ? check_page_path(*logs.html) : std::nullopt) {
    return fail(*error);
  }
  replay::Options options = logs.replay_options;
  if (logs.against) {
    const Result<config::Config> old =
        config::load_file(*logs.against, {.store = "memory",
                                          .read_envoy = server::envoy::read_files,
                                          .listening = false,
                                          .opens_named_stores = false});
    if (!old) {
      return fail(old.error().message);
    }
    options.against = *old;
  }
  if (logs.decisions) {
    options.on_decision = [](std::string_view line) { print(stdout, line); };
  }
  const Result<boost::json::object> report = replay::run(*config, *input, options);
  bar.erase();
  return report ? print_report(*report, logs) : fail(report.error().message);
}

int suggest(const LogArguments& logs) {
  ProgressBar bar(true);
  const Result<replay::Input> input = input_of(logs, bar);
  const Result<replay::Suggestion> suggestion =
      input ? replay::suggest(*input, logs.suggest_options) : input.error();
  bar.erase();
  if (!suggestion) {
    return fail(suggestion.error().message);
  }
  print(stdout, trim(suggestion->policy_file));
  const int status = finish_output();
  std::ranges::for_each(suggestion->errors, [](const std::string& error) { print(stderr, error); });
  for (const std::string& warning : suggestion->warnings) {
    print(stderr, "warning: " + warning);
  }
  return status;
}

}  // namespace penstock::cli
