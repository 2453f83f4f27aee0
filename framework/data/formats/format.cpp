#include "framework/data/formats/format.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "framework/base/text.h"
#include "framework/config/scalar.h"
#include "framework/data/formats/megatron.h"
#include "framework/data/formats/token_file.h"
#include "framework/io/byte_reader.h"
#include "framework/io/json_line.h"

namespace trainer::data {
namespace {

using namespace std::string_view_literals;

constexpr auto kHdf5Signature = "\x89HDF\r\n"sv;
constexpr std::array kCompressedExtensions{".gz"sv, ".zst"sv, ".zstd"sv, ".xz"sv, ".bz2"sv};
constexpr std::array kRecordExtensions{".jsonl"sv, ".ndjson"sv,  ".json"sv,  ".csv"sv,
                                       ".tsv"sv,   ".parquet"sv, ".arrow"sv, ".feather"sv};

/// A kind of file that would train as noise if it were taken for text or tokens.
struct Foreign {
  std::string_view description;
  std::vector<std::string_view> extensions;
  std::vector<std::string_view> signatures;
  std::string_view remedy = "Convert it to UTF-8 text, or to a .bin file of uint16 tokens.";
};

const std::vector<Foreign>& foreign_kinds() {
  static const std::vector<Foreign> kinds = {
      {"a spreadsheet", {".xlsx"}, {}, "Save it as CSV in UTF-8."},
      {"an archive, or compressed in another way than gzip, zstd, xz or bzip2",
       {".tgz", ".lz4", ".zip", ".7z", ".tar"},
       {"\x04\x22\x4d\x18", "PK\x03\x04"},
       "Unpack it first."},
      {"named as HDF5 but something else", {".h5", ".hdf5"}, {}, "Make it with mode=prepare."},
      {"a NumPy array", {".npy", ".npz"}, {"\x93NUMPY"}},
      {"a Megatron index",
       {".idx"},
       {"MMIDIDX\0\0"sv},
       "Name the .bin file that belongs beside it."},
      {"a pickle or a tensor file", {".pkl", ".pickle", ".pt", ".pth", ".safetensors"}, {}},
      {"a formatted document", {".pdf", ".rtf", ".doc", ".docx"}, {"%PDF-1.", "{\\rtf1"}},
      {"a Git LFS pointer", {}, {"version https://git-lfs"}, "Fetch the data with `git lfs pull`."},
  };
  return kinds;
}

std::string extension_of(const std::filesystem::path& path) {
  return config::lower_case(path.extension().native());
}

std::string_view without_leading_space(std::string_view text) {
  text = without_byte_order_mark(text);
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

bool starts_with_record(std::string_view bytes) {
  bytes = without_leading_space(bytes);
  return bytes.starts_with('{') && is_json(bytes.substr(0, bytes.find_first_of("\r\n")));
}

/// An array of records or indented ones, or what their reader will explain: Python's quotes, or
/// lines after one that is corrupt.
bool resembles_records(std::string_view bytes) {
  constexpr size_t kLongestFirstLine = 1 << 20;
  std::string_view rest = without_leading_space(bytes);
  const size_t line_end = rest.substr(0, kLongestFirstLine).find_first_of("\r\n");
  if (line_end != std::string_view::npos && starts_with_record(rest.substr(line_end))) return true;
  if (rest.starts_with('[')) rest = without_leading_space(rest.substr(1));
  return rest.starts_with('{') && without_leading_space(rest.substr(1)).find_first_of("\"'") == 0;
}

/// A bare .bin says nothing of itself, so catch the two usual mistakes by how it starts.
void check_looks_like_uint16(const MappedFile& file) {
  constexpr size_t kEvidence = 1024;
  if (file.bytes().size() < kEvidence) return;
  const std::string_view head = file.bytes().substr(0, kEvidence);

  const auto printable = [](unsigned char byte) {
    return std::isprint(byte) || std::isspace(byte);
  };
  if (std::ranges::all_of(head, printable)) {
    reject(
        "{}: is named .bin but holds text. Set data.format=text, or data.format=bin if these "
        "are uint16 tokens.",
        file.path().string());
  }

  // No vocabulary reaches 2^19, so the upper half of a 32-bit id is tiny.
  bool upper_halves_tiny = true;
  bool lower_halves_large = false;
  bool only_first_bytes = head.find_first_not_of('\0') != head.npos;  // as characters' ids have
  for (size_t at = 0; at < head.size(); at += 4) {
    upper_halves_tiny &= static_cast<unsigned char>(head[at + 2]) < 8 && head[at + 3] == 0;
    lower_halves_large |= head[at + 1] != 0;
    only_first_bytes &= head[at + 2] == 0;
  }
  if (upper_halves_tiny && (lower_halves_large || only_first_bytes)) {
    reject(
        "{}: seems to hold 32- or 64-bit ids, but a .bin with no header is uint16. Save it as "
        "uint16 or with llm.c's header, or set data.format=bin if it is uint16.",
        file.path().string());
  }
}

/// The first bytes of a file, decompressed if need be.
Bytes head_of(const MappedFile& file) {
  if (!is_compressed(file.bytes())) return file.part(0, std::ssize(file.bytes()));
  std::string unpacked(64 << 10, '\0');
  unpacked.resize(ByteReader(file.path()).read(unpacked));
  return Bytes::holding(std::move(unpacked));
}

bool names_compression(std::string_view extension) {
  return std::ranges::count(kCompressedExtensions, extension) > 0;
}

std::optional<RecordFormat> columnar_format_of(std::string_view bytes) {
  if (bytes.starts_with("PAR1\x15")) return RecordFormat::Parquet;
  if (bytes.starts_with("ARROW1\0\0"sv)) return RecordFormat::ArrowFile;
  return std::nullopt;
}

/// Token files may start with the same bytes.
bool may_be_arrow_stream(std::string_view bytes) { return bytes.starts_with("\xff\xff\xff\xff"); }

void refuse_foreign(const MappedFile& file, std::string_view head, Format asked) {
  const std::string name = file.path().string();
  const std::string extension = data_extension_of(file.path());
  const auto by_name = [&](std::string_view known) {
    return asked == Format::Auto && extension == known;
  };
  const auto by_content = [&](std::string_view start) { return head.starts_with(start); };
  for (const Foreign& kind : foreign_kinds()) {
    if (std::ranges::any_of(kind.extensions, by_name) ||
        std::ranges::any_of(kind.signatures, by_content))
      reject("{}: is {}, which cannot be read as data. {}", name, kind.description, kind.remedy);
  }
  const bool compressed = is_compressed(file.bytes());
  if (asked == Format::Auto && !compressed && names_compression(extension_of(file.path()))) {
    reject(
        "{}: is named as compressed, but is not gzip, zstd, xz or bzip2. Download it again, or "
        "correct its name.",
        name);
  }
  const bool is_columnar = columnar_format_of(head).has_value();
  if (compressed && (is_columnar || asked == Format::Bin || by_name(".bin") ||
                     may_be_arrow_stream(head) || by_content(kHdf5Signature))) {
    reject("{}: is compressed, which only text, JSON and CSV may be. Unpack it first.", name);
  }
  if (is_columnar && (asked == Format::Text || asked == Format::Bin))
    reject("{}: is Parquet or Arrow, which holds records. Set data.format=auto.", name);
}

}  // namespace

std::string data_extension_of(const std::filesystem::path& path) {
  return extension_of(names_compression(extension_of(path)) ? path.stem() : path);
}

bool is_named_as_records(const std::filesystem::path& path) {
  return std::ranges::count(kRecordExtensions, data_extension_of(path)) > 0;
}

Format format_of(const MappedFile& file, Format asked) {
  if (file.bytes().starts_with(kHdf5Signature)) return Format::Prepared;
  const Bytes head = head_of(file);
  if (asked == Format::Auto && starts_with_record(head.view())) return Format::Jsonl;
  if (asked == Format::Auto && columnar_format_of(file.bytes())) return Format::Jsonl;
  refuse_foreign(file, head.view(), asked);
  if (asked != Format::Auto) return asked;
  if (is_named_as_records(file.path())) return Format::Jsonl;
  if (data_extension_of(file.path()) != ".bin") {
    return resembles_records(head.view()) || may_be_arrow_stream(head.view()) ? Format::Jsonl
                                                                              : Format::Text;
  }
  if (!has_llmc_header(file) && !megatron_index_of(file.path())) check_looks_like_uint16(file);
  return Format::Bin;
}

RecordFormat record_format_of(const MappedFile& file) {
  if (const auto format = columnar_format_of(file.bytes())) return *format;
  if (may_be_arrow_stream(file.bytes())) return RecordFormat::ArrowStream;
  const Bytes head = head_of(file);
  if (starts_with_record(head.view())) return RecordFormat::JsonLines;
  const std::string extension = data_extension_of(file.path());
  if (extension == ".parquet" || extension == ".arrow" || extension == ".feather") {
    reject(
        "{}: is named as Parquet or Arrow, but does not start as either. Download it again, or "
        "correct its name.",
        file.path().string());
  }
  if (extension == ".csv") return RecordFormat::Csv;
  if (extension == ".tsv") return RecordFormat::Tsv;
  const std::string_view start = without_leading_space(head.view());
  const bool is_indented =
      start.starts_with('{') && start.find_first_not_of(" \t", 1) == start.find_first_of("\r\n");
  return start.starts_with('[') || is_indented ? RecordFormat::Json : RecordFormat::JsonLines;
}

}  // namespace trainer::data
