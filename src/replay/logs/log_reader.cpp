#include "replay/logs/log_reader.hpp"

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/text.hpp"

namespace penstock::replay {
namespace {

constexpr std::size_t records_between_reports = 1024;

// All the logs are open at once.
void allow_many_files() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

bool Input::can_be_read_again() const {
  std::error_code ignored;
  return std::ranges::all_of(logs, [&](const std::string& log) {
    return log != "-" && std::filesystem::is_regular_file(log, ignored);
  });
}

Result<LogReader> LogReader::open(const Input& input, const FieldMap& wanted, bool as_given) {
  if (!wanted.unknown_fields().empty()) {
    return Error{"bad_field",
                 fmt::format("--field names {}, which no policy reads; name an attribute, or one of ip, "
                             "time, request, method, path, host and status",
                             quote(wanted.unknown_fields().front()))};
  }
  allow_many_files();
  LogReader reader(input);
  StringSet opened;
  for (const std::string& path : input.logs) {
    struct stat status{};
    if (!opened
             .emplace(::stat(path.c_str(), &status) == 0 && path != "-"
                          ? fmt::format("{} {}", status.st_dev, status.st_ino)
                          : path)
             .second) {
      return Error{"bad_log", fmt::format("{} is given twice, which would double its traffic; give it once",
                                          printable(path))};
    }
    Result<std::unique_ptr<Format>> format =
        input.format ? make_template_format(wanted, *input.format) : std::unique_ptr<Format>();
    if (!format) {
      return format.error();
    }
    Result<ByteSource> source = ByteSource::open(path);
    if (!source) {
      return source.error();
    }
    LogFile& file =
        reader.files_.emplace_back(path, *std::move(source), BatchParser(wanted, *std::move(format)));
    if (std::optional<Error> error = file.advance()) {
      return *std::move(error);
    }
    reader.starts_.push_back(file.current() != nullptr ? file.current()->time : Instant{});
    if (file.current() != nullptr) {
      reader.waiting_.push_back(reader.files_.size() - 1);
    }
  }
  reader.merging_ = !as_given || std::ranges::any_of(reader.waiting_, [&](std::size_t i) {
    return !reader.files_[i].parser().holds_checks();
  });
  std::ranges::make_heap(reader.waiting_,
                         [&](std::size_t a, std::size_t b) { return reader.is_later(a, b); });
  return reader;
}

// Within one second, the log that began sooner is the one that was rotated away.
bool LogReader::is_later(std::size_t a, std::size_t b) const {
  const auto order = [this](std::size_t i) { return std::tuple(files_[i].current()->time, starts_[i], i); };
  return merging_ ? order(a) > order(b) : a > b;
}

bool LogReader::goes_on() const {
  std::int64_t done = 0;
  std::int64_t total = 0;
  for (const LogFile& file : files_) {
    done += file.source().position();
    total += file.source().size();
  }
  return !input_->on_progress || input_->on_progress(done, done > total ? 0 : total);
}

Result<const Record*> LogReader::next() {
  if (records_++ % records_between_reports == 0 && !goes_on()) {
    return Error{"interrupted", "it was interrupted"};
  }
  const auto later = [this](std::size_t a, std::size_t b) { return is_later(a, b); };
  if (stats_) {
    LogFile& file = files_[*stats_];
    if (std::optional<Error> error = file.advance()) {
      return *std::move(error);
    }
    if (file.current() != nullptr && (waiting_.empty() || !is_later(*stats_, waiting_.front()))) {
      return file.current();
    }
    if (file.current() != nullptr) {
      waiting_.push_back(*stats_);
      std::ranges::push_heap(waiting_, later);
    }
  }
  if (waiting_.empty()) {
    stats_.reset();
    return static_cast<const Record*>(nullptr);
  }
  std::ranges::pop_heap(waiting_, later);
  stats_ = waiting_.back();
  waiting_.pop_back();
  return files_[*stats_].current();
}

std::optional<Error> LogReader::find_unread() const {
  for (const LogFile& file : files_) {
    if (file.parser().has_read_nothing()) {
      return Error{"no_records",
                   fmt::format("no line of {} can be read; leave it out, or give its format with --format",
                               printable(file.path()))};
    }
  }
  return std::nullopt;
}

std::string LogReader::place() const {
  const LogFile& file = files_[stats_.value_or(0)];
  return fmt::format("{}:{}", printable(file.path()), file.current()->line);
}

}  // namespace penstock::replay
