#include "framework/config/suggest.h"

#include <algorithm>
#include <span>

#include <fmt/ranges.h>

#include "framework/base/error.h"
#include "framework/base/text.h"
#include "framework/config/scalar.h"

namespace trainer::config {
namespace {

constexpr size_t kLongest = 100;  // of the words that are compared

struct Spelling {
  std::string_view program, theirs, ours;
};

/// A row matches the end of a key, so `fsdp_config.fsdp_offload_params` needs none of its own.
constexpr Spelling kSpellings[] = {
    {"Accelerate", "fsdp_cpu_ram_efficient_loading", "fsdp.ram_efficient_loading"},
    {"Accelerate", "cpu_ram_efficient_loading", "fsdp.ram_efficient_loading"},
    {"Accelerate", "fsdp_sync_module_states", "fsdp.sync_module_states"},
    {"Accelerate", "fsdp_sharding_strategy", "fsdp.sharding_strategy"},
    {"Accelerate", "fsdp_reshard_after_forward", "fsdp.sharding_strategy"},
    {"Accelerate", "fsdp_offload_params", "fsdp.cpu_offload"},
    {"Accelerate", "fsdp_activation_checkpointing", "train.recompute"},
    {"Accelerate", "mixed_precision", "train.precision"},
    {"Accelerate", "num_processes", "launcher.nproc"},
    {"Accelerate", "use_cpu", "device"},
    {"Accelerate", "gradient_accumulation_steps", "train.global_batch_size"},
    {"Accelerate", "fp8_format", "fp8.format"},
    {"Accelerate", "fp8_config.amax_history_length", "fp8.amax_history_len"},
    {"Accelerate", "fp8_config.amax_compute_algorithm", "fp8.amax_compute_algo"},
    {"Accelerate", "fp8_config.margin", "fp8.margin"},
    {"Accelerate", "parallelism_config_tp_size", "parallel.tensor"},
    {"Accelerate", "parallelism_config_cp_size", "parallel.context"},
    {"Accelerate", "parallelism_config_dp_shard_size", "fsdp.shard_size"},
    {"Accelerate", "megatron_lm_tp_degree", "parallel.tensor"},
    {"Accelerate", "megatron_lm_pp_degree", "parallel.pipeline"},
    {"Accelerate", "megatron_lm_sequence_parallelism", "parallel.sequence"},
    {"NeMo", "trainer.max_steps", "train.steps"},
    {"NeMo", "trainer.max_epochs", "train.epochs"},
    {"NeMo", "trainer.max_time", "train.time_limit"},
    {"NeMo", "trainer.devices", "launcher.nproc"},
    {"NeMo", "trainer.accelerator", "device"},
    {"NeMo", "trainer.precision", "train.precision"},
    {"NeMo", "trainer.val_check_interval", "train.eval_every"},
    {"NeMo", "trainer.gradient_clip_val", "train.grad_clip"},
    {"NeMo", "trainer.accumulate_grad_batches", "train.global_batch_size"},
    {"NeMo", "exp_manager.exp_dir", "run.dir"},
    {"NeMo", "exp_manager.explicit_log_dir", "run.dir"},
    {"NeMo", "exp_manager.resume_if_exists", "checkpoint.resume"},
    {"NeMo", "resume_from_checkpoint", "checkpoint.resume"},
    {"NeMo", "create_checkpoint_callback", "checkpoint.enabled"},
    {"NeMo", "save_top_k", "checkpoint.keep"},
    {"NeMo", "every_n_train_steps", "checkpoint.every"},
    {"NeMo", "restore_from_path", "model.pretrained"},
    {"NeMo", "model.seed", "seed"},
    {"NeMo", "model.global_batch_size", "train.global_batch_size"},
    {"NeMo", "model.micro_batch_size", "train.micro_batch_size"},
    {"NeMo", "model.encoder_seq_length", "data.seq_len"},
    {"NeMo", "model.data.seq_length", "data.seq_len"},
    {"NeMo", "model.data.data_prefix", "data.path"},
    {"NeMo", "model.optim.lr", "optim.lr"},
    {"NeMo", "model.optim.betas", "optim.betas"},
    {"NeMo", "model.optim.weight_decay", "optim.weight_decay"},
    {"NeMo", "optim.sched.name", "optim.schedule"},
    {"NeMo", "optim.sched.warmup_steps", "optim.warmup_steps"},
    {"NeMo", "optim.sched.min_lr", "optim.min_lr"},
    {"NeMo", "model.fp8", "fp8.enabled"},
    {"NeMo", "fp8_hybrid", "fp8.format"},
    {"NeMo", "fp8_e4m3", "fp8.format"},
    {"NeMo", "fp8_margin", "fp8.margin"},
    {"NeMo", "fp8_amax_history_len", "fp8.amax_history_len"},
    {"NeMo", "fp8_amax_compute_algo", "fp8.amax_compute_algo"},
    {"NeMo", "activations_checkpoint_granularity", "train.recompute"},
    {"NeMo", "tensor_model_parallel_size", "parallel.tensor"},
    {"NeMo", "pipeline_model_parallel_size", "parallel.pipeline"},
    {"NeMo", "virtual_pipeline_model_parallel_size", "parallel.interleave"},
    {"NeMo", "context_parallel_size", "parallel.context"},
    {"NeMo", "expert_model_parallel_size", "parallel.expert"},
    {"NeMo", "sequence_parallel", "parallel.sequence"},
    {"NeMo", "lora_tuning.adapter_dim", "lora.rank"},
    {"NeMo", "lora_tuning.alpha", "lora.alpha"},
    {"NeMo", "lora_tuning.adapter_dropout", "lora.dropout"},
    {"NeMo", "lora_tuning.target_modules", "lora.targets"},
    {"Transformers", "learning_rate", "optim.lr"},
    {"Transformers", "max_steps", "train.steps"},
    {"Transformers", "num_train_epochs", "train.epochs"},
    {"Transformers", "per_device_train_batch_size", "train.micro_batch_size"},
    {"Transformers", "max_grad_norm", "train.grad_clip"},
    {"Transformers", "gradient_checkpointing", "train.recompute"},
    {"Transformers", "model_name_or_path", "model.pretrained"},
    {"Transformers", "output_dir", "run.dir"},
    {"Transformers", "output_router_logits", "model.router_aux_loss_coef"},
    {"Transformers 4", "rope_scaling.type", "model.rope_scaling.rope_type"},
    {"Qwen3-MoE", "model.num_experts", "model.num_local_experts"},
    {"short", "parallel.tp", "parallel.tensor"},
    {"short", "parallel.pp", "parallel.pipeline"},
    {"short", "parallel.cp", "parallel.context"},
    {"short", "parallel.ep", "parallel.expert"},
    {"Hydra", "hydra.run.dir", "run.dir"},
    {"Hydra", "hydra.sweep.dir", "run.dir"},
};

std::string_view last_part(std::string_view key) { return key.substr(key.rfind('.') + 1); }

/// Whether the names within their sections could be typos of each other.
bool resembles(std::string_view key, std::string_view other) {
  const std::string a = lower_case(last_part(key).substr(0, kLongest));
  const std::string b = lower_case(last_part(other).substr(0, kLongest));
  return is_within(other, key) || a.find(b) != a.npos || b.find(a) != b.npos ||
         edit_distance(a, b) <= std::max<int64_t>(2, std::ssize(a) / 2);
}

const Spelling* find_spelling(const std::string& unknown, const std::vector<std::string>& keys) {
  for (const Spelling& spelling : kSpellings) {
    const bool matches =
        unknown == spelling.theirs || unknown.ends_with(fmt::format(".{}", spelling.theirs));
    if (matches && std::ranges::find(keys, spelling.ours) != keys.end()) return &spelling;
  }
  return nullptr;
}

}  // namespace

std::string nearest(const std::string& word, const std::vector<std::string>& candidates) {
  constexpr size_t kMaxCompared = 2000;
  const std::string wanted = lower_case(word.substr(0, kLongest));
  std::string best;
  size_t least = SIZE_MAX;
  for (const std::string& candidate :
       std::span(candidates).first(std::min(candidates.size(), kMaxCompared))) {
    // The right name in the wrong section counts as a typo of a letter or two.
    const size_t distance =
        std::min(2 * edit_distance<std::string_view>(wanted, candidate),
                 3 + 4 * edit_distance(last_part(wanted), last_part(candidate)));
    if (distance < least) {
      least = distance;
      best = candidate;
    }
  }
  return best;
}

std::string meant_key(const std::string& unknown, const std::vector<std::string>& keys) {
  if (const Spelling* spelling = find_spelling(unknown, keys)) return std::string(spelling->ours);
  std::string best = nearest(unknown, keys);
  return resembles(unknown, best) ? best : "";
}

std::string suggest_key(const std::string& unknown, const std::vector<std::string>& keys) {
  if (const Spelling* spelling = find_spelling(unknown, keys))
    return fmt::format("; that is the {} spelling, use '{}'", spelling->program, spelling->ours);
  if (keys.empty()) return "";
  if (unknown.ends_with("num_nodes") || unknown.ends_with("num_machines"))
    return "; remove it: the nodes are those on which a launcher such as srun or mpirun starts "
           "ranks";
  if (unknown == "hydra.mode") return "; remove it, and start a sweep with --multirun";
  if (unknown.starts_with("hydra.") || unknown.starts_with("hydra/"))
    return "; that setting of Hydra's has no counterpart here, so remove it";
  for (const std::string& key : keys) {
    if (key != unknown && is_within(unknown, key))
      return fmt::format("; {0} is not a section, so set all of it: see --help {0}", key);
  }
  const std::string best = meant_key(unknown, keys);
  if (best.empty()) return "; --help lists the sections and their keys";
  return fmt::format("; did you mean '{}'?", best);
}

bool is_within(std::string_view key, std::string_view section) {
  return key.starts_with(section) && (key.size() == section.size() || key[section.size()] == '.');
}

void Problems::add(const std::string& message) {
  constexpr size_t kMaxShown = 50;
  if (std::ranges::find(messages_, message) != messages_.end()) return;
  messages_.push_back(message);
  if (messages_.size() < kMaxShown) return;
  messages_.emplace_back("(and perhaps more)");
  raise();
}

void Problems::check(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    add(error.what());
  }
}

void Problems::raise() const {
  if (!messages_.empty()) reject("{}", fmt::join(messages_, "\n"));
}

}  // namespace trainer::config
