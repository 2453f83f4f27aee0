#include "framework/io/decompressor.h"

#include <algorithm>
#include <limits>
#include <new>

#include <bzlib.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

namespace trainer {
namespace {

using Span = std::span<char>;
using State = Decompressor::State;

void require_memory(bool was_given) {
  if (!was_given) throw std::bad_alloc();
}

/// Runs `call` on a stream of zlib, liblzma or libbz2, which name their members alike.
template <class Stream, class Call>
auto advance(Stream& stream, Span& in, Span& out, const Call& call) {
  using Byte = decltype(stream.next_out);
  stream.next_in = reinterpret_cast<Byte>(in.data());
  stream.avail_in = in.size();
  stream.next_out = reinterpret_cast<Byte>(out.data());
  stream.avail_out = std::min<size_t>(out.size(), std::numeric_limits<int>::max());
  const auto code = call();
  in = in.last(stream.avail_in);
  out = out.subspan(reinterpret_cast<char*>(stream.next_out) - out.data());
  return code;
}

class Gzip : public Decompressor {
 public:
  Gzip() {
    constexpr int kGzipHeader = 16;
    require_memory(inflateInit2(&stream_, MAX_WBITS + kGzipHeader) == Z_OK);
  }
  ~Gzip() override { inflateEnd(&stream_); }

  std::string_view name() const override { return "gzip"; }
  State run(Span& in, Span& out) override {
    const int code = advance(stream_, in, out, [&] { return inflate(&stream_, Z_NO_FLUSH); });
    require_memory(code != Z_MEM_ERROR);
    if (code == Z_STREAM_END && inflateReset(&stream_) == Z_OK) return State::Ended;
    return code == Z_OK || code == Z_BUF_ERROR ? State::Running : State::Corrupt;
  }

 private:
  z_stream stream_{};
};

class Zstd : public Decompressor {
 public:
  Zstd() {
    // Large dumps are written with --long=31, which the default limit refuses.
    const int widest = ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound;
    require_memory(stream_ && !ZSTD_isError(ZSTD_DCtx_setParameter(stream_.get(),
                                                                   ZSTD_d_windowLogMax, widest)));
  }

  std::string_view name() const override { return "zstd"; }
  State run(Span& in, Span& out) override {
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const size_t code = ZSTD_decompressStream(stream_.get(), &to, &from);
    in = in.subspan(from.pos);
    out = out.subspan(to.pos);
    if (ZSTD_isError(code)) return State::Corrupt;
    return code == 0 ? State::Ended : State::Running;
  }

 private:
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> stream_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

class Xz : public Decompressor {
 public:
  Xz() { start(); }
  ~Xz() override { lzma_end(&stream_); }

  std::string_view name() const override { return "xz"; }
  State run(Span& in, Span& out) override {
    const lzma_ret code = advance(stream_, in, out, [&] { return lzma_code(&stream_, LZMA_RUN); });
    require_memory(code != LZMA_MEM_ERROR);
    if (code != LZMA_STREAM_END)
      return code == LZMA_OK || code == LZMA_BUF_ERROR ? State::Running : State::Corrupt;
    start();
    return State::Ended;
  }

 private:
  void start() { require_memory(lzma_stream_decoder(&stream_, UINT64_MAX, 0) == LZMA_OK); }

  lzma_stream stream_{};
};

class Bzip2 : public Decompressor {
 public:
  Bzip2() { start(); }
  ~Bzip2() override { BZ2_bzDecompressEnd(&stream_); }

  std::string_view name() const override { return "bzip2"; }
  State run(Span& in, Span& out) override {
    const int code = advance(stream_, in, out, [&] { return BZ2_bzDecompress(&stream_); });
    require_memory(code != BZ_MEM_ERROR);
    if (code != BZ_STREAM_END) return code == BZ_OK ? State::Running : State::Corrupt;
    BZ2_bzDecompressEnd(&stream_);
    start();
    return State::Ended;
  }

 private:
  void start() { require_memory(BZ2_bzDecompressInit(&stream_, 0, 0) == BZ_OK); }

  bz_stream stream_{};
};

}  // namespace

std::unique_ptr<Decompressor> Decompressor::for_stream(std::string_view start) {
  using namespace std::string_view_literals;
  if (start.starts_with("\x1f\x8b\x08")) return std::make_unique<Gzip>();
  // pzstd begins with a skippable frame.
  if (start.starts_with("\x28\xb5\x2f\xfd") || start.starts_with("P*M\x18\x04\0\0\0"sv))
    return std::make_unique<Zstd>();
  if (start.starts_with("\xfd\x37zXZ")) return std::make_unique<Xz>();
  // After the block size comes the mark of a block, or that of the stream's end.
  if (start.starts_with("BZh") && start.size() >= 10 &&
      (start.substr(4, 6) == "1AY&SY" || start.substr(4, 6) == "\x17rE8P\x90"))
    return std::make_unique<Bzip2>();
  return nullptr;
}

}  // namespace trainer
