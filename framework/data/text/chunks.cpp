#include "framework/data/text/chunks.h"

#include <utility>

#include "framework/base/format.h"
#include "framework/base/stopwatch.h"
#include "framework/data/formats/record_reader.h"
#include "framework/io/parallel_for.h"
#include "framework/io/text_reader.h"

namespace trainer::data {
namespace {

constexpr int64_t kChunksForThread = 4;
constexpr double kSecondsBetweenNotes = 10;

/// Gathers chunks until every thread has enough to do.
class Batch {
 public:
  Batch(const Work& work, const std::function<Commit(const Chunk&)>& process)
      : work_(work), process_(process) {}

  /// `open` is the file's first chunk, still empty.
  void add_file(const std::filesystem::path& path, Chunk open, const ReadMore& read,
                const Cutter& cutter) {
    for (size_t searched = 0; read(open.text); searched = open.text.size()) {
      work_.tick();
      const std::optional<tokenizer::Cut> cut = cutter(open.text, searched);
      if (cut && cut->at > open.context) {
        const size_t start = cut->at - cut->context;
        Chunk next{open.file, open.position.after({open.text.data(), start}),
                   open.text.substr(start), cut->context, open.unit};
        open.text.resize(cut->at);
        add(std::exchange(open, std::move(next)));
      } else if (std::ssize(open.text) > kMaxRecordBytes) {
        reject("{}: {} starts a word or a record of more than {}. Break it up.", path.string(),
               open.place(open.position.line), format_bytes(kMaxRecordBytes));
      }
    }
    if (open.text.size() > open.context) add(std::move(open));
  }

  void add(Chunk chunk) {
    bytes_ += std::ssize(chunk.text);
    chunks_.push_back(std::move(chunk));
    // Chunks are a little short of their size, so half of one makes their number come out even.
    if (bytes_ + work_.chunk_bytes / 2 >= work_.threads * kChunksForThread * work_.chunk_bytes)
      run();
  }

  void run() {
    std::vector<Commit> commits(chunks_.size());
    parallel_for(std::ssize(chunks_), work_.threads,
                 [&](int64_t at) { commits[at] = process_(chunks_[at]); });
    for (const Commit& commit : commits) commit();
    chunks_.clear();
    done_bytes_ += std::exchange(bytes_, 0);
    if (since_note_.seconds() < kSecondsBetweenNotes) return;
    since_note_ = Stopwatch();
    work_.note(fmt::format("  {} of text so far", format_bytes(done_bytes_)));
  }

 private:
  const Work& work_;
  const std::function<Commit(const Chunk&)>& process_;
  std::vector<Chunk> chunks_;
  int64_t bytes_ = 0, done_bytes_ = 0;
  Stopwatch since_note_;
};

}  // namespace

std::optional<tokenizer::Cut> cut_after_line(std::string_view text, size_t from) {
  const size_t end = text.substr(from).rfind('\n');
  return end == std::string_view::npos ? std::nullopt
                                       : std::optional(tokenizer::Cut{from + end + 1, 0});
}

std::string Chunk::place(int64_t number) const { return fmt::format("{} {}", unit, number); }

void for_each_chunk(std::span<const std::filesystem::path> files, const Cutter& cutter,
                    const Work& work, const std::function<Commit(const Chunk&)>& process) {
  Batch batch(work, process);
  for (size_t file = 0; file < files.size(); ++file) {
    TextReader reader(files[file], work.chunk_bytes);
    batch.add_file(files[file], {.file = file}, std::bind_front(&TextReader::append_to, &reader),
                   cutter);
  }
  batch.run();
}

void for_each_chunk(std::span<const std::filesystem::path> files, const Options& options,
                    const std::function<Commit(const Chunk&)>& process) {
  Batch batch(options.work, process);
  for (size_t file = 0; file < files.size(); ++file) {
    const RecordReader reader = open_records(files[file], options);
    batch.add_file(files[file], {.file = file, .unit = reader.unit}, reader.read, cut_after_line);
  }
  batch.run();
}

}  // namespace trainer::data
