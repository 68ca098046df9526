#include "data/byte_source.h"

#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <cstdio>
#include <utility>

#include "base/error.h"

namespace scoria::inline data {
namespace {

constexpr size_t kBlockBytes = 1 << 20;

class PlainSource final : public ByteSource {
 public:
  explicit PlainSource(const Path& path) : path_(path), file_(std::fopen(path.c_str(), "rbe"), std::fclose) {
    if (!file_) refuse("{}: cannot read: {}", path.string(), system_error_text());
    first_ = read();
  }
  std::string next() override { return first_.empty() ? read() : std::exchange(first_, {}); }
  uint64_t bytes_read() const override { return bytes_read_ - first_.size(); }

  std::string_view first_bytes() const { return first_; }
  const Path& path() const { return path_; }

 private:
  std::string read() {
    const auto block = std::make_unique_for_overwrite<char[]>(kBlockBytes);
    const size_t size = std::fread(block.get(), 1, kBlockBytes, file_.get());
    if (std::ferror(file_.get()) != 0) refuse("{}: cannot read: {}", path_.string(), system_error_text());
    bytes_read_ += size;
    return {block.get(), size};
  }

  Path path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  uint64_t bytes_read_ = 0;
  std::string first_;
};

class Decompressor : public ByteSource {
 public:
  explicit Decompressor(std::unique_ptr<PlainSource> source) : source_(std::move(source)) {}

  uint64_t bytes_read() const final { return source_->bytes_read() - unread_.size(); }

  std::string next() final {
    std::string block(kBlockBytes, '\0');
    size_t filled = 0;
    while (filled < block.size()) {
      if (unread_.empty()) unread_ = input_ = source_->next();
      if (unread_.empty() && at_frame_end_) break;
      const size_t before = filled;
      const bool had_input = !unread_.empty();
      at_frame_end_ = step(unread_, block, filled);
      if (!had_input && filled == before && !at_frame_end_) refuse_as("it ends too early");
    }
    block.resize(filled);
    return block;
  }

 protected:
  // Takes from `input` and adds to `output`. Returns whether a frame has ended.
  virtual bool step(std::string_view& input, std::string& output, size_t& filled) = 0;
  [[noreturn]] void refuse_as(const char* cause) const {
    refuse("{}: cannot decompress: {}", source_->path().string(), cause);
  }

 private:
  std::unique_ptr<PlainSource> source_;
  std::string input_;
  std::string_view unread_;
  bool at_frame_end_ = false;
};

class GzipSource final : public Decompressor {
 public:
  explicit GzipSource(std::unique_ptr<PlainSource> source) : Decompressor(std::move(source)) {
    if (inflateInit2(&stream_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  }
  ~GzipSource() override { inflateEnd(&stream_); }

 private:
  bool step(std::string_view& input, std::string& output, size_t& filled) override {
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));
    stream_.avail_in = input.size();
    stream_.next_out = reinterpret_cast<Bytef*>(output.data() + filled);
    stream_.avail_out = output.size() - filled;
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
      refuse_as(stream_.msg != nullptr ? stream_.msg : zError(status));
    input.remove_prefix(input.size() - stream_.avail_in);
    filled = output.size() - stream_.avail_out;
    if (status == Z_STREAM_END) inflateReset(&stream_);
    return status == Z_STREAM_END;
  }

  z_stream stream_{};
};

class ZstdSource final : public Decompressor {
 public:
  explicit ZstdSource(std::unique_ptr<PlainSource> source) : Decompressor(std::move(source)) {
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, 31);  // Public dumps are packed with --long=31.
  }

 private:
  bool step(std::string_view& input, std::string& output, size_t& filled) override {
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{output.data(), output.size(), filled};
    const size_t status = ZSTD_decompressStream(context_.get(), &to, &from);
    if (ZSTD_getErrorCode(status) == ZSTD_error_memory_allocation)
      refuse_as("there is no memory for the zstd window that it asks for, of up to 2 GB");
    if (ZSTD_isError(status) != 0) refuse_as(ZSTD_getErrorName(status));
    input.remove_prefix(from.pos);
    filled = to.pos;
    return status == 0;
  }

  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

}  // namespace

bool begins_as_zstd(std::string_view bytes) {
  // pzstd begins with a skippable frame.
  return bytes.starts_with("\x28\xb5\x2f\xfd") || bytes.starts_with("\x50\x2a\x4d\x18");
}

std::unique_ptr<ByteSource> open_bytes(const Path& file) {
  auto source = std::make_unique<PlainSource>(file);
  if (source->first_bytes().starts_with("\x1f\x8b")) return std::make_unique<GzipSource>(std::move(source));
  if (begins_as_zstd(source->first_bytes())) return std::make_unique<ZstdSource>(std::move(source));
  return source;
}

}  // namespace scoria::inline data
