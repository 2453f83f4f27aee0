#include "framework/planner/layout_search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "framework/engine/batches.h"
#include "framework/parallel/partition.h"
#include "framework/transforms/recompute.h"

namespace trainer::planner {
namespace {

using engine::Settings;
using parallel::Strategy;

// The search is bounded by its work and not by the clock, so that it repeats.
constexpr int kMaxTrials = 240;
/// Of the blocks that are run to confirm pipelines other than the winner.
constexpr int64_t kMaxBlockPasses = 20'000;
/// Ulysses divides attention by heads, so more ranks than a model has heads gain little.
constexpr int kMaxSequenceRanks = 128;
constexpr int kSmallestMicroBatch = -30;

enum Axis : uint8_t { kTensor, kContext, kPipeline, kExpert, kAxes };
using Mesh = std::array<int, kAxes>;

struct Point {
  Mesh mesh;
  Strategy strategy = Strategy::FullShard;
  bool offload = false;
  int doublings = 0;  ///< Of the automatic micro-batch; negative for halvings.
  int chunks = 1;     ///< Of each pipeline stage.
};

struct Visit {
  Point point;
  Candidate candidate;
  bool expanded = false, confirmed = false;

  /// Of layouts that are equally fast by so rough a measure, the simplest wins.
  double cost() const {
    const auto extras = std::ranges::count_if(point.mesh, [](int size) { return size > 1; }) +
                        (point.strategy != Strategy::FullShard ? 1 : 0) + (point.offload ? 3 : 0) +
                        (point.chunks > 1 ? 1 : 0);
    return candidate.trial.seconds * (1 + 0.003 * static_cast<double>(extras));
  }
};

class Search {
 public:
  Search(const Subject& job, const Budget& budget)
      : job_(job),
        budget_(budget),
        ranks_(job.runtime.layout.ranks),
        fitter_(job, [this](const Settings& settings, Depth depth) {
          ++result_.trials;
          return try_stages(job_, settings, layout_of(settings), budget_, depth);
        }) {
    const std::unique_ptr<nn::Model> model = job.spec.recipe->build();
    blocks_ = transforms::count_blocks(*model);
    for (int size = 1; size <= std::min(ranks_, 1024); ++size) {
      for (int axis = 0; axis < kAxes && ranks_ % size == 0; ++axis) {
        Mesh mesh{1, 1, 1, 1};
        mesh[axis] = size;
        config::Problems().check([&] {
          parallel::check_layout(*model, options_of(mesh), ranks_);
          sizes_[axis].push_back(size);
        });
      }
    }
  }

  LayoutSearch run(size_t wanted) && {
    for (const Point& point : usual_layouts()) visit(point);
    climb();
    confirm(wanted);
    if (result_.best.empty()) {
      try_every_mesh();
      climb();
      confirm(wanted);
    }
    return std::move(result_);
  }

 private:
  static parallel::Options options_of(const Mesh& mesh) {
    return {.tensor = mesh[kTensor],
            .pipeline = mesh[kPipeline],
            .context = mesh[kContext],
            .expert = mesh[kExpert],
            .sequence = mesh[kTensor] > 1};
  }

  parallel::Layout layout_of(const Settings& settings) const {
    return settings.parallel.layout(settings.fsdp, 0, ranks_, node_size());
  }
  int node_size() const { return static_cast<int>(job_.hardware.speeds.node_size); }

  /// Absent if there is no such layout. It also clamps the point's micro-batch.
  std::optional<Settings> settings_at(Point& point) const {
    const data::Dataset& dataset = *job_.spec.data.train;
    Settings settings = job_.spec.settings;
    settings.parallel = options_of(point.mesh);
    if (point.mesh[kPipeline] == 1) point.chunks = 1;
    settings.parallel.interleave = point.chunks;
    const int context = point.mesh[kContext];
    if (!settings.parallel.fits(ranks_) ||
        (context > 1 && (context * point.mesh[kTensor] > kMaxSequenceRanks ||
                         context > dataset.max_length() / 16)))
      return std::nullopt;
    const int fsdp_ranks = ranks_ / point.mesh[kTensor] / point.mesh[kPipeline];
    if (fsdp_ranks == 1) point.strategy = Strategy::FullShard;
    settings.fsdp.sharding_strategy = point.strategy;
    settings.fsdp.cpu_offload = point.offload;
    settings.fsdp.shard_size.reset();
    if (point.strategy == Strategy::HybridShard) {
      const int within_node = node_size() / point.mesh[kTensor];
      if (within_node < 2 || within_node >= fsdp_ranks || fsdp_ranks % within_node != 0)
        return std::nullopt;
      settings.fsdp.shard_size = within_node;
    }
    const parallel::Layout layout = layout_of(settings);
    settings.train.micro_batch_size.reset();
    const auto automatic =
        static_cast<double>(engine::Batching::choose(settings.train, layout, dataset).micro_size);
    const int64_t size = engine::even_micro_size(
        settings.train, layout, std::llround(std::ldexp(automatic, point.doublings)));
    settings.train.micro_batch_size = size;
    point.doublings =
        static_cast<int>(std::lround(std::log2(static_cast<double>(size) / automatic)));
    return settings;
  }

  /// The largest size of an axis up to `most`.
  int largest(Axis axis, int64_t most) const {
    return std::ranges::upper_bound(sizes_[axis], std::max<int64_t>(most, 1))[-1];
  }

  std::vector<Point> usual_layouts() const {
    const parallel::Layout& given = job_.runtime.layout;
    const parallel::FsdpOptions& fsdp = job_.spec.settings.fsdp;
    std::vector<Point> points{{{1, 1, 1, 1}},
                              {{given.tensor, given.context, given.stages, given.expert},
                               fsdp.sharding_strategy,
                               fsdp.cpu_offload}};
    const int64_t length = job_.spec.data.train->max_length();
    // Without context parallelism, ranks beyond the batch size would have no sample.
    const int64_t spare = ranks_ / job_.spec.settings.train.global_batch_size;
    for (const int tensor : {1, largest(kTensor, node_size())}) {
      for (const int64_t tokens : {8192, 2048}) {
        const int64_t parts = std::min<int64_t>(std::max(length / tokens, spare), ranks_);
        const int context = largest(kContext, std::min<int64_t>(parts, kMaxSequenceRanks) / tensor);
        points.push_back({{tensor, context, 1, largest(kExpert, node_size() / tensor)}});
        // Stages that keep their weights spare the network.
        const int stages = largest(kPipeline, std::min(8, ranks_ / tensor / context));
        if (tokens != 8192) continue;
        const int64_t samples =
            job_.spec.settings.train.global_batch_size / (ranks_ / tensor / context / stages);
        points.push_back(
            {.mesh = {tensor, context, stages, 1},
             .strategy = Strategy::ShardGradOp,
             .chunks = samples < int64_t{16} * stages && int64_t{2} * stages <= blocks_ ? 2 : 1});
      }
    }
    return points;
  }

  std::optional<Mesh> moved(Mesh mesh, int axis, int steps) const {
    const std::vector<int>& sizes = sizes_[axis];
    const auto place = std::ranges::find(sizes, mesh[axis]) - sizes.begin() + steps;
    if (place < 0 || place >= std::ssize(sizes)) return std::nullopt;
    mesh[axis] = sizes[place];
    return mesh;
  }

  std::vector<Point> neighbours_of(const Point& point) const {
    std::vector<Point> points;
    const auto add = [&](const std::optional<Mesh>& mesh) {
      if (mesh) points.emplace_back(point).mesh = *mesh;
    };
    for (int axis = 0; axis < kAxes; ++axis) {
      const std::optional<Mesh> smaller = moved(point.mesh, axis, -1);
      add(smaller);
      add(moved(point.mesh, axis, 1));
      for (int other = 0; smaller && other < kAxes; ++other) add(moved(*smaller, other, 1));
    }
    for (const Strategy strategy :
         {Strategy::FullShard, Strategy::ShardGradOp, Strategy::HybridShard, Strategy::NoShard})
      points.emplace_back(point).strategy = strategy;
    points.emplace_back(point).chunks *= 2;
    if (point.chunks > 1) points.emplace_back(point).chunks /= 2;
    points.emplace_back(point).doublings -= 1;
    if (point.doublings < 2) points.emplace_back(point).doublings += 1;
    // On the CPU, the host's memory is the device's.
    points.emplace_back(point).offload = job_.hardware.is_gpu() && !point.offload;
    return points;
  }

  void visit(Point point) {
    std::optional<Settings> settings = settings_at(point);
    if (!settings || !seen_
                          .emplace(point.mesh, point.chunks, point.strategy, point.offload,
                                   settings->train.micro_batch_size)
                          .second)
      return;
    const double too_slow = visits_.empty() ? INFINITY : 1.1 * visits_.front().cost();
    try {
      Candidate candidate = fitter_.least_recomputation(*settings, too_slow);
      if (candidate.needs_sync_saves()) {
        settings->checkpoint.async = false;
        candidate = fitter_.least_recomputation(*settings, too_slow);
      }
      if (candidate.trial.fits()) visits_.push_back({point, std::move(candidate)});
    } catch (const InputError&) {
      return;  // the job's other settings rule this layout out
    }
    std::ranges::stable_sort(visits_, {}, &Visit::cost);
  }

  /// Until the two fastest have no neighbour left to try.
  void climb() {
    for (const int last = result_.trials + kMaxTrials; result_.trials < last;) {
      const auto end = visits_.begin() + std::min<int64_t>(2, std::ssize(visits_));
      const auto next = std::ranges::find(visits_.begin(), end, false, &Visit::expanded);
      if (next == end) return;
      next->expanded = true;
      for (const Point& point : neighbours_of(next->point)) visit(point);
    }
  }

  /// Whether the first stage, which keeps the most activations, could fit with full recomputation.
  std::optional<double> seconds_at_leanest(Point point) {
    std::optional<Settings> settings = settings_at(point);
    if (!settings) return std::nullopt;
    settings->train.recompute = transforms::Recompute::Full;
    settings->train.recompute_layers.reset();
    Trial trial;
    try {
      ++result_.trials;
      const Simulation first = simulate(job_, *settings, layout_of(*settings), Depth::Rough);
      trial.add_memory(first, budget_);
      trial.seconds = first.step.seconds();
    } catch (const InputError&) {
      return std::nullopt;
    }
    if (!result_.leanest || trial.device_bytes < result_.leanest->trial.device_bytes)
      result_.leanest = {*settings, trial};
    return trial.device_excess <= 0 ? std::optional(trial.seconds) : std::nullopt;
  }

  void try_every_mesh() {
    std::vector<Mesh> meshes{{1, 1, 1, 1}};
    for (int axis = 0; axis < kAxes; ++axis) {
      for (Mesh mesh : std::exchange(meshes, {})) {
        for (const int size : sizes_[axis]) {
          mesh[axis] = size;
          if (options_of(mesh).fits(ranks_)) meshes.push_back(mesh);
        }
      }
    }
    std::multimap<double, Point> hopeful;
    for (const Mesh& mesh : meshes) {
      const Point point{mesh, Strategy::FullShard, job_.hardware.is_gpu(), kSmallestMicroBatch};
      if (const auto seconds = seconds_at_leanest(point)) hopeful.emplace(*seconds, point);
    }
    constexpr size_t kEnoughStarts = 8;
    const size_t enough = visits_.size() + kEnoughStarts;
    for (auto [seconds, point] : hopeful) {
      visit(point);
      point.offload = false;
      visit(point);
      if (visits_.size() >= enough) break;
    }
  }

  /// An exact trial of a pipeline runs all its micro-batches. Context parallelism adds kernels for
  /// each peer.
  int64_t block_passes(const Settings& settings) const {
    if (settings.parallel.pipeline == 1) return 0;
    return blocks_ * (1 + settings.parallel.context / 4) *
           engine::Batching::choose(settings.train, layout_of(settings), *job_.spec.data.train)
               .micro_batches;
  }

  void confirm(size_t wanted) {
    std::vector<Visit> fitting;
    int64_t passes = 0;
    for (Visit& visit : visits_) {
      if (fitting.size() == wanted) break;
      const int64_t more = block_passes(visit.candidate.settings);
      const auto has_same_mesh = [&](const Visit& one) {
        return one.point.mesh == visit.point.mesh;
      };
      if (std::ranges::any_of(fitting, has_same_mesh) ||
          (!fitting.empty() && more > 0 && passes + more > kMaxBlockPasses))
        continue;
      passes += more;
      visit.confirmed = true;
      Settings settings = visit.candidate.settings;
      // One that was given up as too slow to win may not need its recomputation.
      if (!fitting.empty() && settings.train.recompute == transforms::Recompute::Selective)
        settings = fitter_.least_recomputation(settings).settings;
      Candidate exact = fitter_.confirm(settings);
      if (exact.trial.fits()) fitting.push_back({visit.point, std::move(exact)});
    }
    std::erase_if(visits_, [](const Visit& visit) { return visit.confirmed; });
    std::ranges::stable_sort(fitting, {}, &Visit::cost);
    for (Visit& visit : fitting) result_.best.push_back(std::move(visit.candidate));
  }

  const Subject& job_;
  Budget budget_;
  int ranks_;
  int64_t blocks_ = 0;
  Fitter fitter_;
  std::array<std::vector<int>, kAxes> sizes_;  // that the model and the ranks allow, rising
  std::set<std::tuple<Mesh, int, Strategy, bool, std::optional<int64_t>>> seen_;
  std::vector<Visit> visits_;  // those that may fit, the cheapest first
  LayoutSearch result_;
};

}  // namespace

LayoutSearch search_layouts(const Subject& job, const Budget& budget, size_t wanted) {
  return Search(job, budget).run(wanted);
}

}  // namespace trainer::planner
