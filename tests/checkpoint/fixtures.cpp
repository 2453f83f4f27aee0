#include "tests/checkpoint/fixtures.h"

#include <algorithm>

#include "framework/checkpoint/rank_file.h"
#include "framework/checkpoint/retention.h"
#include "framework/weights/staging.h"

namespace trainer::testing {

namespace fs = std::filesystem;
using namespace checkpoint;
using kernels::Space;

Piece filled_piece(Device& device, int64_t step, const std::string& name, const Shape& shape,
                   const Box& box, Space space) {
  Piece piece = lazy_piece(device, name, shape, box, space);
  const Tensor storage = piece.storage();
  if (!device.info().has_memory) return piece;
  const std::vector<float> values = pattern(name + std::to_string(step), shape, box);
  if (space == Space::Host) {
    std::copy(values.begin(), values.end(), storage.data<float>());
  } else {
    device.write(storage, values.data());
  }
  return piece;
}

State small_state(Device& device, int64_t step, int rank, int ranks) {
  State state;
  const auto split = [&](const std::string& name, const Shape& shape, size_t axis) {
    state.pieces.push_back(
        filled_piece(device, step, name, shape, shard(shape, axis, rank, ranks)));
  };
  split("model/embed.weight", {13, 5}, 0);
  split("optim/exp_avg/embed.weight", {13, 5}, 0);
  split("model/conv.weight", {3, 7, 2}, 1);
  split("model/bias", {2}, 0);
  split("model/none", {0, 3}, 0);
  if (rank == ranks - 1) {
    state.pieces.push_back(filled_piece(device, step, "model/last stage", {4}, Box::full({4})));
  }
  Piece scale = filled_piece(device, step, "fp8/proj/scale", {3}, Box::full({3}), Space::Host);
  scale.replicas = ranks;
  scale.replica = rank;
  state.pieces.push_back(scale);
  state.scalars = {{{"samples", (1L << 62) + step}, {"debt", -1}},
                   {{"config", "seed: 1\n"}, {"empty", ""}, {"data/raw", {"\0\xFF\r\n", 4}}}};
  return state;
}

fs::path save_alone(const Saving& saving, int64_t step) {
  sweep(saving.checkpoints);
  Retention retention({.keep = saving.keep});
  for (const Entry& entry : list(saving.checkpoints)) retention.add(entry.step);
  retention.add(step);
  Device device = strict_device();
  Writer writer({saving.checkpoints, saving.async, saving.run_id}, device, {});
  writer.save(step, small_state(device, step), retention.expired(step));
  writer.finish();
  return writer.folder_of(step);
}

fs::path save_as_ranks(const fs::path& checkpoints, int64_t step, int ranks,
                       const std::function<std::vector<Piece>(int)>& pieces_of, int64_t patience) {
  Manifest manifest{begin_temporary(checkpoints), step};
  Catalogue catalogue;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::vector<Share> shares = shares_of(pieces_of(rank));
    catalogue.add(rank, describe(shares));
    manifest.files.push_back(write_rank_file(
        temporary_folder(checkpoints, manifest.id) / manifest.file_name(rank), manifest.id, shares,
        {}, [](const Share& share, const auto& drain) { drain(weights::bytes_of(share.values)); }));
  }
  catalogue.fill(manifest);
  commit_temporary(checkpoints, manifest, patience);
  return step_folder(checkpoints, step);
}

bool holds_patterns(const fs::path& folder) {
  Reader reader(folder, {});
  bool all_right = !reader.names().empty();
  for (const std::string& name : reader.names()) {
    const Shape shape = reader.shape_of(name).value_or(Shape());
    all_right &= read_box(reader, name, Box::full(shape)) ==
                 pattern(name + std::to_string(reader.step()), shape, Box::full(shape));
  }
  return all_right;
}

std::vector<int64_t> steps_in(const fs::path& checkpoints) {
  std::vector<int64_t> steps;
  for (const Entry& entry : list(checkpoints)) steps.push_back(entry.step);
  return steps;
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

fs::path rank_file(const fs::path& folder, int rank) {
  std::vector<std::string> names = names_in(folder);
  std::erase_if(names, [](const std::string& name) { return !name.starts_with("rank-"); });
  return folder / names.at(rank);
}

Limit::Limit(int resource, rlim_t value) : resource_(resource) {
  REQUIRE(getrlimit(resource, &before_) == 0);
  const rlimit lowered{std::min(value, before_.rlim_cur), before_.rlim_max};
  REQUIRE(setrlimit(resource, &lowered) == 0);
}

Limit::~Limit() { setrlimit(resource_, &before_); }

}  // namespace trainer::testing
