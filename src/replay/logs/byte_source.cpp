#include "replay/logs/byte_source.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

#include <cerrno>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"

namespace penstock::replay {
namespace {

constexpr std::size_t block_size = 64 << 10;
constexpr std::size_t sniffed_bytes = 6;

// Each has its magic number, and the tool that decompresses it.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> unsupported_compressions{
    {{"\x28\xb5\x2f\xfd", "zstdcat"},
     {"\xfd\x37zXZ", "xzcat"},
     {"BZh91A", "bzcat"},
     {"PK\x03\x04", "funzip"}}};

}  // namespace

void ByteSource::InflaterDeleter::operator()(z_stream* inflater) const {
  inflateEnd(inflater);
  delete inflater;
}

Result<ByteSource> ByteSource::open(const std::string& path) {
  ByteSource source;
  source.path_ = path;
  source.file_ = Descriptor(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (source.file_) {
    struct stat status{};
    source.size_ = ::fstat(source.file_.get(), &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
    source.detect_encoding();
  } else {
    source.fail(describe_errno(errno));
  }
  RETURN_IF_ERROR(source.error_);
  return source;
}

// Looks at the start of the file, and then at the start of what it holds.
void ByteSource::detect_encoding() {
  while (compressed_.size() < sniffed_bytes && read_file(compressed_)) {
  }
  for (const auto& [magic, tool] : unsupported_compressions) {
    if (compressed_.starts_with(magic)) {
      fail(fmt::format("of compressed logs only gzip is read; pipe it through {}, and name the log -", tool));
    }
  }
  inflater_.reset(new z_stream{});
  if (!compressed_.starts_with("\x1f\x8b") || inflateInit2(inflater_.get(), MAX_WBITS + 16) != Z_OK) {
    inflater_.reset();
    encoded_ = std::exchange(compressed_, {});
  }
  while (encoded_.size() < sniffed_bytes && decompress(encoded_)) {
  }
  decode_ = wide_decoder_for(encoded_);
}

Result<bool> ByteSource::read(std::string& out) {
  const std::size_t before = out.size();
  if (decode_ != nullptr) {
    decode_(encoded_, out);
    while (out.size() == before && decompress(encoded_)) {
      decode_(encoded_, out);
    }
  } else if (!encoded_.empty()) {
    out += std::exchange(encoded_, {});
  } else {
    decompress(out);
  }
  RETURN_IF_ERROR(error_);
  return out.size() > before;
}

bool ByteSource::fail(std::string_view why) {
  if (!error_) {
    error_ = make_error("unreadable_file", "cannot read {}: {}", printable(path_), why);
  }
  return false;
}

bool ByteSource::read_file(std::string& out) {
  const std::size_t held = out.size();
  out.resize(held + block_size);
  const ssize_t got = error_ ? 0 : ::read(file_.get(), &out[held], block_size);
  out.resize(held + static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
  position_ += std::max<ssize_t>(got, 0);
  return got > 0 || (got < 0 && fail(describe_errno(errno)));
}

bool ByteSource::decompress(std::string& out) {
  const std::size_t held = out.size();
  while (inflater_ && out.size() == held && !error_) {
    if (compressed_.empty() && !output_pending_ && !read_file(compressed_)) {
      return in_member_ && fail("its gzip data is cut short; check that it was copied whole");
    }
    inflate_some(out);
  }
  return inflater_ ? !error_ : read_file(out);
}

// A file may hold several members, with zeros after each. zlib's gzread() cannot do this job: it drops
// whatever else follows a member, and reports no error.
void ByteSource::inflate_some(std::string& out) {
  compressed_.erase(0, in_member_ ? 0 : compressed_.find_first_not_of('\0'));
  if (compressed_.empty() && !in_member_) {
    return;
  }
  const std::size_t held = out.size();
  out.resize(held + block_size);
  z_stream& zip = *inflater_;
  zip.next_in = reinterpret_cast<Bytef*>(compressed_.data());
  zip.avail_in = static_cast<uInt>(compressed_.size());
  zip.next_out = reinterpret_cast<Bytef*>(&out[held]);
  zip.avail_out = block_size;
  const int status = inflate(&zip, Z_NO_FLUSH);
  out.erase(out.size() - zip.avail_out);
  compressed_.erase(0, compressed_.size() - zip.avail_in);
  in_member_ = status != Z_STREAM_END;
  output_pending_ = in_member_ && zip.avail_out == 0;
  if (!in_member_) {
    inflateReset(&zip);
  } else if (status != Z_OK && status != Z_BUF_ERROR) {
    fail("its gzip data is damaged");
  }
}

}  // namespace penstock::replay
