#include "framework/data/formats/prepared.h"

#include <algorithm>

#include "framework/base/error.h"
#include "framework/io/atomic_file.h"
#include "framework/io/hdf5_file.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kVersion = 2;
constexpr const char* kVersionKey = "prepared_version";
constexpr const char* kConversationsKey = "conversations";
constexpr const char* kTrainOnKey = "train_on";
constexpr const char* kPreferencesKey = "preference_pairs";

/// A stretch of /tokens that is trained on. Files hold these bytes.
struct Span {
  int64_t start, count;
};

[[noreturn]] void refuse(const fs::path& path, std::string_view cause) {
  reject("{}: {}. Make the file again with mode=prepare.", path.string(), cause);
}

/// A dataset of integers, in place.
struct Array {
  Bytes bytes;
  int64_t width;
};

/// `columns` is 0 for a list.
std::optional<Array> map_array(const MappedFile& file, const Hdf5Reader& reader,
                               const std::string& name, int64_t columns,
                               std::initializer_list<int64_t> widths) {
  const std::optional<Hdf5Reader::Integers> found = reader.find(name);
  if (!found) return std::nullopt;
  const bool has_shape = columns == 0 ? found->shape.size() == 1
                                      : found->shape.size() == 2 && found->shape[1] == columns;
  if (!has_shape || std::ranges::count(widths, found->width) == 0)
    refuse(file.path(), fmt::format("/{} has the wrong shape or type", name));
  const int64_t row_bytes = found->width * std::max<int64_t>(columns, 1);
  const int64_t room = std::ssize(file.bytes()) - found->offset;
  if (room < 0 || found->shape[0] < 0 || found->shape[0] > room / row_bytes)
    refuse(file.path(), fmt::format("/{} is truncated", name));
  return Array{file.part(found->offset, found->shape[0] * row_bytes), found->width};
}

void check_pairs(const Bytes& pairs, int64_t tokens, const fs::path& path) {
  for (int64_t row = 0; row < pairs.count_of<Pair>(); ++row) {
    const auto pair = pairs.at<Pair>(row);
    if (pair.prompt_tokens < 0 || pair.prompt_tokens > pair.tokens || pair.tokens > tokens)
      refuse(path, fmt::format("row {} of /records does not fit /tokens", row));
    tokens -= pair.tokens;
  }
  if (tokens != 0) refuse(path, "/records does not cover /tokens");
}

std::vector<Shard> cut_spans(const Shard& all, const Bytes& spans) {
  std::vector<Shard> shards;
  const int64_t width = all.bytes_per_token;
  for (int64_t row = 0; row < spans.count_of<Span>(); ++row) {
    const auto [start, count] = spans.at<Span>(row);
    if (start < 0 || count < 0 || count > all.count() - start)
      refuse(all.file, fmt::format("row {} of /spans does not fit /tokens", row));
    shards.push_back({all.file, all.tokens.part(start * width, count * width), width, start,
                      all.mask.size > 0 ? all.mask.part(start, count) : Bytes(), all.documents,
                      start});
  }
  return shards;
}

/// What version 2 added.
void map_structure(const MappedFile& file, const Hdf5Reader& reader, Shard& all,
                   StoredTokens& out) {
  const auto mask = reader.is_unwritten_ones("loss_mask")
                        ? std::nullopt
                        : map_array(file, reader, "loss_mask", 0, {1});
  if (mask && mask->bytes.size != all.count())
    refuse(all.file, "/loss_mask is not as long as /tokens");
  if (mask) all.mask = mask->bytes;
  if (const auto documents = map_array(file, reader, "documents", 0, {8})) {
    all.documents = documents->bytes;
    for (int64_t row = 0, before = -1; row < all.documents.count_of<int64_t>(); ++row) {
      const auto start = all.documents.at<int64_t>(row);
      if (start <= std::exchange(before, start) || start >= all.count())
        refuse(all.file,
               fmt::format("row {} of /documents is out of order, or beyond /tokens", row));
    }
  }
  if (const auto text = map_array(file, reader, "chat_template", 0, {1}))
    out.chat_template = text->bytes.view();
  out.are_conversations = reader.label(kConversationsKey) == 1;
  out.train_on = reader.label(kTrainOnKey);
  out.are_preferences = reader.label(kPreferencesKey) == 1;
}

bool lacks(const Shard& shard, std::optional<int32_t> closer) {
  return closer && shard.count() > 0 &&
         !shard.tokens.view().ends_with(pack_ids({&*closer, 1}, shard.bytes_per_token));
}

/// Where the file's datasets start, and what is in them.
struct Layout {
  int64_t width = 2, tokens = 0, records = 0;
  std::vector<Span> spans;
  std::vector<int64_t> documents;
  int64_t tokens_at = 0, mask_at = 0, table_at = 0, tokenizer_at = 0, documents_at = 0,
          template_at = 0;
};

Layout write_structure(const fs::path& path, const Prepared& prepared,
                       std::optional<int32_t> closer) {
  Layout out;
  for (const Shard& shard : prepared.tokens.shards) {
    out.width = std::max(out.width, shard.bytes_per_token);
    out.spans.push_back({out.tokens, shard.count()});
    for (const int64_t start : TokenStream({shard}, 0).document_starts(0, shard.count()))
      out.documents.push_back(out.tokens + start);
    out.tokens += shard.count() + (lacks(shard, closer) ? 1 : 0);
  }
  for (const Bytes& pairs : prepared.tokens.pairs) out.records += pairs.count_of<Pair>();

  Hdf5File file(path, 5);
  file.label(kVersionKey, kVersion);
  out.tokenizer_at = file.reserve_bytes("tokenizer", std::ssize(prepared.tokenizer));
  if (out.records > 0) {
    out.table_at = file.reserve_uint64("records", {out.records, 2});
    out.mask_at = file.reserve_bytes("loss_mask", out.tokens);
    file.label(kConversationsKey, int64_t{prepared.tokens.are_conversations});
    if (prepared.tokens.train_on) file.label(kTrainOnKey, *prepared.tokens.train_on);
    file.label(kPreferencesKey, int64_t{prepared.tokens.are_preferences});
    if (const int64_t size = std::ssize(prepared.tokens.chat_template); size > 0)
      out.template_at = file.reserve_bytes("chat_template", size);
  } else {
    if (!out.documents.empty())
      out.documents_at = file.reserve_uint64("documents", {std::ssize(out.documents)});
    out.table_at = file.reserve_uint64("spans", {std::ssize(out.spans), 2});
    file.add_ones("loss_mask", out.tokens);
  }
  out.tokens_at = file.reserve_unsigned("tokens", out.width, {out.tokens});
  file.close();
  return out;
}

void write_pairs(AtomicFile& temporary, const StoredTokens& stored, Layout layout,
                 const Work& work) {
  constexpr size_t kBlockBytes = 1 << 20;
  const TokenStream stream(stored.shards, 0);
  std::string mask;
  int64_t start = 0;
  for (const Bytes& pairs : stored.pairs) {
    temporary.write(layout.table_at, pairs.view());
    layout.table_at += pairs.size;
    for (int64_t row = 0; row < pairs.count_of<Pair>(); ++row) {
      const auto pair = pairs.at<Pair>(row);
      const std::vector<uint8_t> own = stream.scan_mask(start, pair.tokens);
      start += pair.tokens;
      const int64_t masked = std::min(pair.first_target(), pair.tokens);
      own.empty() ? mask.append(masked, 0).append(pair.tokens - masked, 1)
                  : mask.append(own.begin(), own.end());
      if (mask.size() < kBlockBytes) continue;
      work.tick();
      temporary.write(layout.mask_at, mask);
      layout.mask_at += std::ssize(mask);
      mask.clear();
    }
  }
  temporary.write(layout.mask_at, mask);
}

}  // namespace

Prepared map_prepared(const MappedFile& file) {
  const fs::path& path = file.path();
  const Hdf5Reader reader(path);
  const std::optional<int64_t> version = reader.label(kVersionKey);
  if (!version) {
    reject("{}: is an HDF5 file that mode=prepare did not write. Name text or token files.",
           path.string());
  }
  if (*version < 1 || *version > kVersion) {
    reject(
        "{}: is prepared data of version {}, and this release reads up to {}. Use a newer release.",
        path.string(), *version, kVersion);
  }
  const auto tokens = map_array(file, reader, "tokens", 0, {2, 4});
  if (!tokens) refuse(path, "has no /tokens");
  Shard all{path, tokens->bytes, tokens->width};

  Prepared out;
  if (*version >= 2) map_structure(file, reader, all, out.tokens);
  out.tokens.shards = {all};
  if (const auto tokenizer = map_array(file, reader, "tokenizer", 0, {1}))
    out.tokenizer = tokenizer->bytes.view();
  if (const auto records = map_array(file, reader, "records", 2, {8})) {
    check_pairs(records->bytes, all.count(), path);
    out.tokens.pairs = {records->bytes};
  } else if (const auto spans = map_array(file, reader, "spans", 2, {8})) {
    out.tokens.shards = cut_spans(all, spans->bytes);
  } else if (*version == 1 && reader.find("loss_mask")) {
    reject(
        "{}: has a /loss_mask, which version 1 does not read. Set prepared_version to 2, or remove "
        "/loss_mask to train on every token.",
        path.string());
  }
  if (out.tokens.are_preferences &&
      (out.tokens.pairs.empty() || out.tokens.pairs[0].count_of<Pair>() % 2 != 0))
    refuse(path, "/records does not have two rows for each preference pair");
  file.expect_random_reads();
  return out;
}

void check_replaceable(const fs::path& output) {
  std::error_code unknown;
  const auto is_prepared = [&] {
    try {
      return is_regular_file(output) && Hdf5Reader(output).label(kVersionKey);
    } catch (const InputError&) {
      return false;  // It is not HDF5.
    }
  };
  if (!exists(output, unknown) || is_prepared()) return;
  reject("prepare.output: {} exists, and is not prepared data. Name another file, or remove it.",
         output.string());
}

int64_t write_prepared(const fs::path& output, const Prepared& prepared,
                       std::optional<int32_t> closer, int64_t vocab_size, const Work& work) {
  AtomicFile temporary(output, work);
  const Layout layout = write_structure(temporary.path(), prepared, closer);
  temporary.write(layout.tokenizer_at, prepared.tokenizer);
  if (layout.records > 0) {
    write_pairs(temporary, prepared.tokens, layout, work);
    temporary.write(layout.template_at, prepared.tokens.chat_template);
  } else {
    temporary.write(layout.documents_at, bytes_of(std::span(layout.documents)));
    temporary.write(layout.table_at, bytes_of(std::span(layout.spans)));
  }
  int64_t offset = layout.tokens_at;
  const auto append = [&](std::span<const int32_t> ids) {
    work.tick();
    temporary.write(offset, pack_ids(ids, layout.width));
    offset += std::ssize(ids) * layout.width;
  };
  for (const Shard& shard : prepared.tokens.shards) {
    scan(shard, vocab_size, append);
    if (lacks(shard, closer)) append({&*closer, 1});
  }
  temporary.commit();
  return layout.tokens;
}

}  // namespace trainer::data
