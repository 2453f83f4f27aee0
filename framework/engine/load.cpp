#include "framework/engine/load.h"

#include "framework/comm/stop_request.h"
#include "framework/engine/devices.h"
#include "framework/engine/state.h"
#include "framework/pretrained/derived.h"
#include "framework/weights/initializer.h"
#include "framework/weights/loader.h"

namespace trainer::engine {
namespace {

using weights::Route;

struct Loader {
  void announce(const std::string& what, Route route) const {
    constexpr std::array kRoutes{
        "each rank streams its own slices into place",
        "rank 0 reads, and streams each rank its slices",
        "each rank holds the whole model in host memory, then keeps its shard",
        "each rank holds the whole model in host memory, takes rank 0's values, then keeps its "
        "shard",
        "each rank verifies its slices in host memory, then moves them to the device"};
    if (!runtime.is_simulated())
      runtime.console.info("{}: {}", what, kRoutes.at(static_cast<size_t>(route)));
  }

  void load_unless_stopped(weights::Source* source, std::span<const Piece> pieces,
                           Route route) const {
    weights::load(source, pieces, route, runtime.device, runtime.world, weights::kStagingBytes,
                  [&] {
                    if (comm::stop_agreed(runtime.world)) throw comm::StoppedAtStart{};
                  });
  }

  std::unique_ptr<weights::Source> open_initializer() const {
    std::vector<weights::FreshTensor> tensors;
    for (const nn::Parameter* parameter : model.module->parameters()) {
      for (const nn::NamedTensor& part : parameter->parts())
        tensors.push_back({part.name, part.shape, part.init});
    }
    return weights::make_initializer(spec.settings.seed, std::move(tensors),
                                     thread_count(spec.settings, runtime.world));
  }

  /// Initializes the optional tensors that rank 0's source lacks, takes them off the list, and
  /// returns their names.
  std::set<std::string> initialize_absent(const weights::Source* source, const std::string& prefix,
                                          std::vector<Piece>& pieces) const {
    std::vector<std::string> optional;
    for (const nn::Parameter* parameter : model.module->parameters()) {
      for (const nn::NamedTensor& part : parameter->parts()) {
        if (part.optional) optional.push_back(part.name);
      }
    }
    const std::string verdicts = runtime.world.ask_root([&] {
      std::string flags;
      for (const std::string& name : optional) {
        // A plan has no source. It can only tell that pretrained files lack what transforms add.
        const bool present = source ? source->shape_of(prefix + name).has_value()
                                    : !origin.pretrained || !transforms::is_added(name);
        flags += present ? '+' : '-';
      }
      return flags;
    });
    std::set<std::string> absent;
    for (size_t i = 0; i < optional.size(); ++i) {
      if (verdicts[i] == '-') absent.insert(optional[i]);
    }
    if (absent.empty()) return absent;
    std::erase_if(pieces, [&](const Piece& piece) {
      return absent.contains(piece.name.substr(prefix.size()));
    });
    std::vector<Piece> fresh = weight_pieces(*model.module, runtime.device, "");
    std::erase_if(fresh, [&](const Piece& piece) { return !absent.contains(piece.name); });
    runtime.console.info("not among the weights, so initialized from seed {}: {}{}",
                         spec.settings.seed, *absent.begin(),
                         absent.size() > 1 ? fmt::format(" and {} more", absent.size() - 1) : "");
    load_unless_stopped(open_initializer().get(), fresh, Route::OwnSlices);
    return absent;
  }

  void check_start(weights::Source* source, const std::string& prefix,
                   std::set<std::string> initialized) const {
    const bool starts_run = spec.use == DataUse::Train && !runtime.is_simulated() &&
                            !origin.resuming && spec.settings.model.pretrained;
    runtime.world.agree([&] {
      const bool grows = starts_run && outgrows(*model.module, spec.inherited_model);
      const transforms::Start start{starts_run && runtime.world.is_root() ? source : nullptr,
                                    prefix, std::move(initialized), grows, spec.data.end_ids};
      for (const auto& transform : model.transforms) transform->check_start(*model.module, start);
    });
  }

  Loaded load_checkpoint() const {
    auto source = grown_to_fit(
        origin.resuming ? origin.checkpoint
                        : transforms::as_start_of_new_run(origin.saved(), spec.settings.transforms,
                                                          *model.module, runtime.console),
        spec.inherited_model, *model.module, runtime.console);
    source = transforms::in_stored_form(source, kWeightPrefix, *model.module);
    std::vector<Piece> pieces = weight_pieces(*model.module, runtime.device, kWeightPrefix);
    std::set<std::string> initialized;
    if (!origin.resuming) initialized = initialize_absent(source.get(), kWeightPrefix, pieces);
    weights::check_tensors(
        *source, pieces, [](const std::string& name) { return !name.starts_with(kWeightPrefix); });
    check_start(source.get(), kWeightPrefix, initialized);
    const bool trains_on = origin.resuming && model.optimizer;
    if (trains_on) {
      model.optimizer->publish(pieces);
      // A tensor that was frozen, or had another optimizer, has no state to load.
      std::erase_if(pieces, [&](const Piece& piece) { return !source->shape_of(piece.name); });
    }

    const Route route =
        spec.settings.model.dist_ckpt_load_on_device ? Route::OwnSlices : Route::SlicesOnHost;
    announce(
        fmt::format("{} {}", trains_on ? "resuming from" : "weights from", source->description()),
        route);
    reading_checkpoint(runtime, origin, [&] {
      load_unless_stopped(source.get(), pieces, route);
      if (!origin.resuming) return;
      runtime.world.agree([&] {
        for (const auto& transform : model.transforms)
          transform->restore(*origin.checkpoint, runtime.console);
      });
    });
    return {source->bytes_read(), spec.lineage};
  }

  Route route_for_weights() const {
    const parallel::FsdpOptions& fsdp = spec.settings.fsdp;
    // Fresh weights are a function of the seed, so no rank needs another's.
    const bool synced =
        fsdp.sync_module_states && spec.settings.model.pretrained && runtime.layout.ranks > 1;
    if (fsdp.ram_efficient_loading) return synced ? Route::FromRoot : Route::OwnSlices;
    return synced ? Route::WholeOnHostSynced : Route::WholeOnHost;
  }

  Loaded load_weights() const {
    Pretrained* pretrained = origin.pretrained.get();
    const bool reads_files = pretrained && !runtime.is_simulated();
    if (reads_files) pretrained->fetch_weights();
    std::vector<Piece> pieces = weight_pieces(*model.module, runtime.device, "");
    const Route route = route_for_weights();
    std::shared_ptr<weights::Source> source;
    runtime.world.agree([&] {
      if (runtime.is_simulated() || (route == Route::FromRoot && !runtime.world.is_root())) return;
      source = pretrained ? grown_to_fit(pretrained->open_weights(*spec.recipe, *model.module),
                                         spec.inherited_model, *model.module, runtime.console)
                          : open_initializer();
      source = transforms::in_stored_form(source, "", *model.module);
    });
    const std::set<std::string> initialized = initialize_absent(source.get(), "", pieces);
    runtime.world.agree([&] {
      if (source) weights::check_tensors(*source, pieces, [](const std::string&) { return false; });
    });
    check_start(source.get(), "", initialized);
    Lineage lineage = spec.lineage;
    announce(reads_files ? "weights from " + note_weights(runtime.world, *pretrained, lineage)
                         : fmt::format("fresh weights from seed {}", spec.settings.seed),
             route);
    load_unless_stopped(source.get(), pieces, route);
    return {source ? source->bytes_read() : 0, std::move(lineage)};
  }

  const Runtime& runtime;
  const Origin& origin;
  const Resolved& spec;
  ShardedModel& model;
};

}  // namespace

Loaded load(const Runtime& runtime, const Origin& origin, const Resolved& spec,
            ShardedModel& model) {
  const Loader loader{runtime, origin, spec, model};
  Loaded loaded = origin.checkpoint ? loader.load_checkpoint() : loader.load_weights();
  if (origin.resuming && model.reference()) {
    const auto& texts = origin.checkpoint->scalars().texts;
    if (texts.contains(kReference)) model.reference()->add(texts.at(kReference));
  }
  const int64_t seq_len =
      (spec.use == DataUse::Evaluate ? spec.data.validation : spec.data.train)->seq_len();
  model.module->walk([&](nn::Module& module) { module.make_buffers(runtime.device, seq_len); });
  return loaded;
}

}  // namespace trainer::engine
