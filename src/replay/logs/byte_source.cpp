#include "replay/logs/byte_source.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <zlib.h>

#include <array>
#include <cerrno>
#include <optional>
#include <utility>

#include "base/descriptor.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "base/wide_text.hpp"

namespace penstock::replay {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t block_size = 64 << 10;
constexpr std::size_t sniffed_bytes = 6;

struct Packer {
  std::string_view magic;
  std::string_view tool;
};

constexpr std::array<Packer, 4> other_packers{{{"\x28\xb5\x2f\xfd"sv, "zstdcat"},
                                               {"\xfd\x37zXZ"sv, "xzcat"},
                                               {"BZh91A"sv, "bzcat"},
                                               {"PK\x03\x04"sv, "funzip"}}};

}  // namespace

class ByteSource::Impl {
 public:
  Impl(std::string path, Descriptor file) : path_(std::move(path)), file_(std::move(file)) {
    struct stat status{};
    size = ::fstat(file_.get(), &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    if (inflating_) {
      inflateEnd(&zip_);
    }
  }

  // Looks at the start of the file, and then at the start of what it holds.
  std::optional<Error> sniff() {
    while (packed_.size() < sniffed_bytes && read_file(packed_)) {
    }
    for (const Packer& packer : other_packers) {
      if (packed_.starts_with(packer.magic)) {
        fail(fmt::format("of compressed logs only gzip is read; pipe it through {}, and name the log -",
                         packer.tool));
      }
    }
    inflating_ = packed_.starts_with("\x1f\x8b") && inflateInit2(&zip_, MAX_WBITS + 16) == Z_OK;
    if (!inflating_) {
      encoded_ = std::exchange(packed_, {});
    }
    while (encoded_.size() < sniffed_bytes && unpack(encoded_)) {
    }
    decode_ = wide_decoder_for(encoded_);
    return error;
  }

  bool read(std::string& out) {
    if (decode_ == nullptr) {
      const bool had_start = !encoded_.empty();
      out += std::exchange(encoded_, {});
      return had_start || unpack(out);
    }
    const std::size_t before = out.size();
    for (decode_(encoded_, out); out.size() == before && unpack(encoded_);) {
      decode_(encoded_, out);
    }
    return out.size() > before;
  }

  std::int64_t position = 0;
  std::int64_t size = 0;
  std::optional<Error> error;

 private:
  bool fail(std::string_view why) {
    error =
        error ? error : Error{"unreadable_file", fmt::format("cannot read {}: {}", printable(path_), why)};
    return false;
  }

  bool read_file(std::string& out) {
    const std::size_t held = out.size();
    out.resize(held + block_size);
    const ssize_t got = error ? 0 : ::read(file_.get(), &out[held], block_size);
    out.resize(held + static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
    position += std::max<ssize_t>(got, 0);
    return got > 0 || (got < 0 && fail(describe_errno(errno)));
  }

  bool unpack(std::string& out) {
    const std::size_t held = out.size();
    while (inflating_ && out.size() == held && !error) {
      if (packed_.empty() && !output_waits_ && !read_file(packed_)) {
        return in_member_ && fail("its gzip data is cut short; check that it was copied whole");
      }
      inflate_some(out);
    }
    return inflating_ ? !error : read_file(out);
  }

  // A file may hold several members, with zeros after each. zlib's gzread() cannot do this job: it drops
  // whatever else follows a member, and reports no error.
  void inflate_some(std::string& out) {
    packed_.erase(0, in_member_ ? 0 : packed_.find_first_not_of('\0'));
    if (packed_.empty() && !in_member_) {
      return;
    }
    const std::size_t held = out.size();
    out.resize(held + block_size);
    zip_.next_in = reinterpret_cast<Bytef*>(packed_.data());
    zip_.avail_in = static_cast<uInt>(packed_.size());
    zip_.next_out = reinterpret_cast<Bytef*>(&out[held]);
    zip_.avail_out = block_size;
    const int status = inflate(&zip_, Z_NO_FLUSH);
    out.erase(out.size() - zip_.avail_out);
    packed_.erase(0, packed_.size() - zip_.avail_in);
    in_member_ = status != Z_STREAM_END;
    output_waits_ = in_member_ && zip_.avail_out == 0;
    if (!in_member_) {
      inflateReset(&zip_);
    } else if (status != Z_OK && status != Z_BUF_ERROR) {
      fail("its gzip data is damaged");
    }
  }

  std::string path_;
  Descriptor file_;
  std::string packed_;
  std::string encoded_;
  z_stream zip_{};
  bool inflating_ = false;
  bool in_member_ = false;
  bool output_waits_ = false;
  WideDecoder decode_ = nullptr;
};

ByteSource::ByteSource(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
ByteSource::ByteSource(ByteSource&& other) noexcept = default;
ByteSource::~ByteSource() = default;

Result<ByteSource> ByteSource::open(const std::string& path) {
  Descriptor file(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) {
    return Error{"unreadable_file",
                 fmt::format("cannot read {}: {}", printable(path), describe_errno(errno))};
  }
  auto impl = std::make_unique<Impl>(path, std::move(file));
  if (std::optional<Error> error = impl->sniff()) {
    return *std::move(error);
  }
  return ByteSource(std::move(impl));
}

Result<bool> ByteSource::read(std::string& out) {
  const bool any = impl_->read(out);
  const std::optional<Error>& error = impl_->error;
  return error ? Result<bool>(*error) : any;
}

std::int64_t ByteSource::position() const { return impl_->position; }
std::int64_t ByteSource::size() const { return impl_->size; }

}  // namespace penstock::replay
