#include "framework/data/text/token_stream.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include <sys/mman.h>
#include <unistd.h>

#include "framework/base/error.h"
#include "framework/io/mapped_file.h"

namespace trainer::data {
namespace {

static_assert(std::endian::native == std::endian::little);

void copy_from(const Shard& shard, const Bytes& part, void* out) {
  if (part.size == 0 || copy_intact(part, out)) return;
  reject("{}: was truncated or rewritten while in use, or its disk failed. Restore it, and resume.",
         shard.file.string());
}

template <class Stored>
void copy_as(const Shard& shard, int64_t first, int64_t vocab_size, std::span<int32_t> out) {
  std::vector<Stored> ids(out.size());
  constexpr int64_t kWidth = sizeof(Stored);
  copy_from(shard, shard.tokens.part(first * kWidth, std::ssize(out) * kWidth), ids.data());
  for (int64_t at = 0; at < std::ssize(out); ++at) {
    const Stored id = ids[at];
    if (id >= vocab_size) {
      reject(
          "{}: token {} (counted from 0) has the id {}, beyond the vocabulary of {}. Use the "
          "tokenizer that belongs to this model, or raise model.vocab_size.",
          shard.file.string(), shard.tokens_before + first + at, id, vocab_size);
    }
    out[at] = static_cast<int32_t>(id);
  }
}

void copy_checked(const Shard& shard, int64_t first, int64_t vocab_size, std::span<int32_t> out) {
  const auto copy = shard.bytes_per_token == 2 ? copy_as<uint16_t> : copy_as<uint32_t>;
  copy(shard, first, vocab_size, out);
}

/// Only a hint: reading works without it.
void advise(const Bytes& bytes, int advice) {
  if (!bytes.is_mapped) return;
  const char* start = bytes.start.get();
  const size_t into_page = reinterpret_cast<uintptr_t>(start) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<char*>(start - into_page), into_page + bytes.size, advice);
}

}  // namespace

std::string pack_ids(std::span<const int32_t> ids, int64_t bytes_per_token) {
  if (bytes_per_token == sizeof(int32_t)) return std::string(bytes_of(ids));
  const std::vector<uint16_t> narrow(ids.begin(), ids.end());
  return std::string(bytes_of(std::span(narrow)));
}

void scan(const Shard& shard, int64_t vocab_size,
          const std::function<void(std::span<const int32_t>)>& visit) {
  constexpr int64_t kBlockTokens = 1 << 19;
  std::vector<int32_t> ids;
  advise(shard.tokens, MADV_SEQUENTIAL);
  for (int64_t first = 0; first < shard.count(); first += kBlockTokens) {
    ids.resize(std::min(kBlockTokens, shard.count() - first));
    copy_checked(shard, first, vocab_size, ids);
    advise(
        shard.tokens.part(first * shard.bytes_per_token, std::ssize(ids) * shard.bytes_per_token),
        MADV_DONTNEED);
    visit(ids);
  }
  advise(shard.tokens, MADV_RANDOM);
}

TokenStream::TokenStream(std::vector<Shard> shards, int64_t vocab_size)
    : shards_(std::move(shards)), vocab_size_(vocab_size) {
  for (const Shard& shard : shards_) ends_.push_back(size_ += shard.count());
}

TokenStream TokenStream::slice(int64_t first, int64_t count) const {
  TokenStream part = *this;
  part.first_ += first;
  part.size_ = count;
  return part;
}

void TokenStream::for_each_part(
    int64_t first, int64_t count,
    const std::function<void(const Shard&, int64_t, int64_t, int64_t)>& visit) const {
  if (first < 0 || first + count > size_)
    throw std::out_of_range("a read beyond the end of the tokens");
  for (int64_t done = 0; done < count;) {
    const int64_t at = first_ + first + done;
    const auto which = std::ranges::upper_bound(ends_, at) - ends_.begin();
    const int64_t left = ends_[which] - at;
    const int64_t part = std::min(left, count - done);
    visit(shards_[which], shards_[which].count() - left, done, part);
    done += part;
  }
}

void TokenStream::read(int64_t first, std::span<int32_t> out) const {
  for_each_part(first, std::ssize(out),
                [&](const Shard& shard, int64_t from, int64_t to, int64_t count) {
                  copy_checked(shard, from, vocab_size_, out.subspan(to, count));
                });
}

std::vector<uint8_t> TokenStream::read_mask(int64_t first, int64_t count) const {
  std::vector<uint8_t> mask;
  for_each_part(first, count, [&](const Shard& shard, int64_t from, int64_t to, int64_t part) {
    if (shard.mask.size == 0) return;
    mask.resize(count, 1);
    copy_from(shard, shard.mask.part(from, part), &mask[to]);
  });
  return mask;
}

std::vector<uint8_t> TokenStream::scan_mask(int64_t first, int64_t count) const {
  constexpr int64_t kBlockBytes = 1 << 20;
  std::vector<uint8_t> mask = read_mask(first, count);
  for_each_part(first, count, [](const Shard& shard, int64_t from, int64_t /*to*/, int64_t part) {
    if (shard.mask.size > 0 &&
        (from / kBlockBytes != (from + part) / kBlockBytes || from + part == shard.count()))
      advise(shard.mask.part(0, from + part), MADV_DONTNEED);
  });
  return mask;
}

std::vector<int64_t> TokenStream::document_starts(int64_t first, int64_t count) const {
  std::vector<int64_t> starts;
  for_each_part(first, count, [&](const Shard& shard, int64_t from, int64_t to, int64_t part) {
    const auto start_of = [&](int64_t document) {
      int64_t start = 0;
      copy_from(shard, shard.documents.part(document * int64_t{sizeof start}, sizeof start),
                &start);
      return start - shard.documents_origin - from;
    };
    const auto all = std::views::iota(int64_t{0}, shard.documents.count_of<int64_t>());
    for (auto next = std::ranges::lower_bound(all, 0, {}, start_of);
         next != all.end() && start_of(*next) < part; ++next)
      starts.push_back(to + start_of(*next));
  });
  return starts;
}

bool TokenStream::has_mask() const {
  return std::ranges::any_of(shards_, [](const Shard& shard) { return shard.mask.size > 0; });
}

}  // namespace trainer::data
