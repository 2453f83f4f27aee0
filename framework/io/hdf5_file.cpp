#include "framework/io/hdf5_file.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include <fmt/core.h>
#include <hdf5.h>

#include "framework/base/error.h"

namespace trainer {
namespace {

// After a failed H5Fclose, the library's exit handler crashes on what is left of the file. It can
// be turned off only before the process's first other HDF5 call.
[[maybe_unused]] const herr_t kWithoutExitHandler = H5dont_atexit();

std::mutex library_mutex;

/// The library's most specific description of its last failure.
std::string last_failure() {
  std::string text = "unknown HDF5 error";
  const auto keep_first = [](unsigned depth, const H5E_error2_t* error, void* out) -> herr_t {
    if (depth == 0 && error->desc) *static_cast<std::string*>(out) = error->desc;
    return 0;
  };
  if (H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &text) < 0) return text;
  // A failed system call is reported with a dozen fields, of which one matters.
  constexpr std::string_view kField = "error message = '";
  const size_t field = text.find(kField);
  if (field == std::string::npos) return text;
  text.erase(0, field + kField.size());
  return text.substr(0, text.find('\''));
}

std::vector<hsize_t> sizes_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

/// In the names of a virtual dataset's sources, % starts a pattern.
std::string without_patterns(const std::string& name) {
  std::string escaped;
  for (const char letter : name) escaped.append(letter == '%' ? 2 : 1, letter);
  return escaped;
}

/// An identifier, closed at most once: closing again after a failure crashes.
class Handle {
 public:
  using Closer = herr_t (*)(hid_t);

  Handle(hid_t id, Closer closer) : id_(id), closer_(closer) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, -1)), closer_(other.closer_) {}
  ~Handle() { close(); }

  operator hid_t() const { return id_; }
  herr_t close() { return id_ < 0 ? 0 : closer_(std::exchange(id_, -1)); }

 private:
  hid_t id_;
  Closer closer_;
};

}  // namespace

struct Hdf5File::Open {
  Open(std::filesystem::path file_path, size_t datasets)
      : path(std::move(file_path)), file(create(datasets)), links(properties(H5P_LINK_CREATE)) {
    check(H5Pset_create_intermediate_group(links, 1));
    check(H5Pset_char_encoding(links, H5T_CSET_UTF8));
  }

  template <class Result>
  Result check(Result result) const {
    if (result >= 0) return result;
    throw std::runtime_error(fmt::format("cannot write {}: {}", path.string(), last_failure()));
  }

  Handle properties(hid_t kind) const { return {check(H5Pcreate(kind)), H5Pclose}; }
  Handle copy_type(hid_t type) const { return {check(H5Tcopy(type)), H5Tclose}; }

  Handle create(size_t datasets) const {
    constexpr size_t kDescriptionBytes = 384;
    check(H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr));  // holds for this thread alone
    const Handle access = properties(H5P_FILE_ACCESS);
    check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110));
    // flock fails on many cluster file systems, and no one else can know this file's name yet.
    check(H5Pset_file_locking(access, false, true));
    check(H5Pset_meta_block_size(access, (datasets + 4) * kDescriptionBytes));
    return {check(H5Fcreate(path.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, access)), H5Fclose};
  }

  Handle small_float(size_t exponent, size_t mantissa) const {
    const size_t bits = 1 + exponent + mantissa;
    Handle type = copy_type(H5T_IEEE_F32LE);
    check(H5Tset_fields(type, bits - 1, mantissa, exponent, 0, mantissa));
    check(H5Tset_precision(type, bits));
    check(H5Tset_size(type, bits / 8));
    check(H5Tset_ebias(type, (size_t{1} << (exponent - 1)) - 1));
    return type;
  }

  Handle type_of(DType dtype) const {
    switch (dtype) {
      case DType::F32:
        return copy_type(H5T_IEEE_F32LE);
      case DType::BF16:
        return small_float(8, 7);
      case DType::F16:
        return small_float(5, 10);
      case DType::E4M3:  // HDF5 would read its largest numbers as infinity and NaN.
        return copy_type(H5T_STD_U8LE);
      case DType::E5M2:
        return small_float(5, 2);
      case DType::F64:
        return copy_type(H5T_IEEE_F64LE);
      case DType::I32:
        return copy_type(H5T_STD_I32LE);
    }
    throw std::logic_error("unknown dtype");
  }

  Handle space_of(const Shape& shape) const {
    return {
        check(H5Screate_simple(static_cast<int>(shape.size()), sizes_of(shape).data(), nullptr)),
        H5Sclose};
  }

  Handle dataset(const std::string& name, hid_t type, const Shape& shape, hid_t creation) const {
    return {
        check(H5Dcreate2(file, name.c_str(), type, space_of(shape), links, creation, H5P_DEFAULT)),
        H5Dclose};
  }

  int64_t reserve(const std::string& name, hid_t type, const Shape& shape) const {
    const Handle creation = properties(H5P_DATASET_CREATE);
    check(H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY));
    check(H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER));
    Handle data = dataset(name, type, shape, creation);
    const int64_t offset =
        count_of(shape) == 0 ? 0 : check(static_cast<int64_t>(H5Dget_offset(data)));
    check(data.close());
    return offset;
  }

  void label(hid_t object, const char* key, hid_t type, const void* value) const {
    Handle attribute(check(H5Acreate2(object, key, type, space_of({}), H5P_DEFAULT, H5P_DEFAULT)),
                     H5Aclose);
    check(H5Awrite(attribute, type, value));
    check(attribute.close());
  }

  // Of fixed length, because a corrupt variable-length string crashes its readers.
  void label(hid_t object, const char* key, std::string_view value) const {
    const Handle type = copy_type(H5T_C_S1);
    check(H5Tset_size(type, value.size()));
    check(H5Tset_strpad(type, H5T_STR_NULLPAD));
    label(object, key, type, value.data());
  }

  std::lock_guard<std::mutex> lock{library_mutex};
  std::filesystem::path path;
  Handle file;
  Handle links;
};

Hdf5File::Hdf5File(const std::filesystem::path& path, size_t datasets)
    : open_(std::make_unique<Open>(path, datasets)) {}

Hdf5File::~Hdf5File() = default;

int64_t Hdf5File::reserve(const std::string& name, DType dtype, const Shape& shape) {
  return open_->reserve(name, open_->type_of(dtype), shape);
}

int64_t Hdf5File::reserve_bytes(const std::string& name, int64_t count) {
  return open_->reserve(name, H5T_STD_U8LE, {count});
}

int64_t Hdf5File::reserve_uint64(const std::string& name, const Shape& shape) {
  return open_->reserve(name, H5T_STD_U64LE, shape);
}

int64_t Hdf5File::reserve_unsigned(const std::string& name, int64_t width, const Shape& shape) {
  const Handle type = open_->copy_type(H5T_STD_U8LE);
  open_->check(H5Tset_precision(type, 8 * width));
  return open_->reserve(name, type, shape);
}

void Hdf5File::add_ones(const std::string& name, int64_t count) {
  constexpr uint8_t kOne = 1;
  const Handle creation = open_->properties(H5P_DATASET_CREATE);
  open_->check(H5Pset_fill_value(creation, H5T_STD_U8LE, &kOne));
  open_->check(open_->dataset(name, H5T_STD_U8LE, {count}, creation).close());
}

void Hdf5File::add_virtual(const std::string& name, DType dtype, const Shape& shape,
                           std::span<const Mapping> mappings) {
  constexpr uint64_t kAllBits = ~uint64_t{0};
  const Open& file = *open_;
  const Handle type = file.type_of(dtype);
  const Handle whole = file.space_of(shape);
  const Handle creation = file.properties(H5P_DATASET_CREATE);
  file.check(H5Pset_fill_value(creation, type, &kAllBits));
  const std::vector<hsize_t> once(shape.size(), 1);
  for (const auto& [box, source, dataset] : mappings) {
    file.check(H5Sselect_hyperslab(whole, H5S_SELECT_SET, sizes_of(box.offset).data(), nullptr,
                                   once.data(), sizes_of(box.extent).data()));
    file.check(H5Pset_virtual(creation, whole, without_patterns(source).c_str(),
                              without_patterns(dataset).c_str(), file.space_of(box.extent)));
  }
  Handle data = file.dataset(name, type, shape, creation);
  file.label(data, "dtype", name_of(dtype));
  file.check(data.close());
}

void Hdf5File::label(const char* key, std::string_view value) {
  open_->label(open_->file, key, value);
}

void Hdf5File::label(const char* key, int64_t value) {
  open_->label(open_->file, key, H5T_STD_I64LE, &value);
}

void Hdf5File::close() {
  open_->check(open_->file.close());
  open_.reset();
}

struct Hdf5Reader::Open {
  explicit Open(std::filesystem::path file_path) : path(std::move(file_path)), file(open()) {}

  template <class Result>
  Result check(Result result) const {
    if (result >= 0) return result;
    reject("{}: cannot be read as HDF5: {}. Copy or make it again.", path.string(), last_failure());
  }

  Handle open() const {
    check(H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr));
    const Handle access(check(H5Pcreate(H5P_FILE_ACCESS)), H5Pclose);
    check(H5Pset_file_locking(access, false, true));
    return {check(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access)), H5Fclose};
  }

  /// Empty if the root group has no such name.
  std::optional<H5L_type_t> link_type(const std::string& name) const {
    if (check(H5Lexists(file, name.c_str(), H5P_DEFAULT)) == 0) return std::nullopt;
    H5L_info_t link{};
    check(H5Lget_info(file, name.c_str(), &link, H5P_DEFAULT));
    return link.type;
  }

  std::lock_guard<std::mutex> lock{library_mutex};
  std::filesystem::path path;
  Handle file;
};

Hdf5Reader::Hdf5Reader(const std::filesystem::path& path) : open_(std::make_unique<Open>(path)) {}

Hdf5Reader::~Hdf5Reader() = default;

std::optional<int64_t> Hdf5Reader::label(const char* key) const {
  const Open& in = *open_;
  if (in.check(H5Aexists(in.file, key)) == 0) return std::nullopt;
  const Handle attribute(in.check(H5Aopen(in.file, key, H5P_DEFAULT)), H5Aclose);
  const Handle space(in.check(H5Aget_space(attribute)), H5Sclose);
  if (in.check(H5Sget_simple_extent_npoints(space)) != 1) return std::nullopt;
  int64_t value = 0;
  in.check(H5Aread(attribute, H5T_NATIVE_INT64, &value));
  return value;
}

bool Hdf5Reader::is_unwritten_ones(const std::string& name) const {
  const Open& in = *open_;
  if (in.link_type(name) != H5L_TYPE_HARD) return false;
  const Handle data(in.check(H5Dopen2(in.file, name.c_str(), H5P_DEFAULT)), H5Dclose);
  const Handle creation(in.check(H5Dget_create_plist(data)), H5Pclose);
  uint8_t fill = 0;
  in.check(H5Pget_fill_value(creation, H5T_NATIVE_UINT8, &fill));
  return fill == 1 && H5Dget_storage_size(data) == 0;
}

std::optional<Hdf5Reader::Integers> Hdf5Reader::find(const std::string& name) const {
  const Open& in = *open_;
  const std::optional<H5L_type_t> link = in.link_type(name);
  if (!link) return std::nullopt;
  // An offset in another file would mean nothing in this one.
  if (*link != H5L_TYPE_HARD)
    reject("{}: /{} is a link. Store the dataset itself there.", in.path.string(), name);
  const Handle data(in.check(H5Dopen2(in.file, name.c_str(), H5P_DEFAULT)), H5Dclose);
  const Handle type(in.check(H5Dget_type(data)), H5Tclose);
  const Handle space(in.check(H5Dget_space(data)), H5Sclose);
  std::vector<hsize_t> sizes(in.check(H5Sget_simple_extent_ndims(space)));
  in.check(H5Sget_simple_extent_dims(space, sizes.data(), nullptr));
  const bool is_empty = std::ranges::count(sizes, 0) > 0;
  const int64_t offset = is_empty ? 0 : static_cast<int64_t>(H5Dget_offset(data));
  if (offset < 0 || H5Tget_class(type) != H5T_INTEGER || H5Tget_order(type) != H5T_ORDER_LE) {
    reject(
        "{}: /{} cannot be mapped. Store it as little-endian integers, with no chunks or "
        "compression.",
        in.path.string(), name);
  }
  return Integers{offset, static_cast<int64_t>(H5Tget_size(type)), {sizes.begin(), sizes.end()}};
}

}  // namespace trainer
