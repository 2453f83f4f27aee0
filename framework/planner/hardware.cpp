#include "framework/planner/hardware.h"

#include <algorithm>
#include <array>
#include <ranges>

#include <fmt/ranges.h>

#include "framework/config/library.h"
#include "framework/config/scalar.h"
#include "framework/transforms/transforms.h"
#include "kernels/api/cost.h"

namespace trainer::planner {
namespace {

using kernels::DeviceKind;
using kernels::meta::Link;
using kernels::meta::Rate;

constexpr int64_t kGiB = int64_t{1} << 30;

/// Peaks and memory are the makers' own. The rest are assumptions; docs/planning.md has them all.
struct Gpu {
  std::string_view key, name;
  int64_t memory_gib, host_gib;
  kernels::Flops peak_tflops;
  double matmul_tflops;  ///< In bf16, of a very large one.
  double cudnn_tflops;   ///< Of attention's forward pass.
  double native_tflops;
  double memory_gb_per_s, host_gb_per_s, node_gb_per_s, network_gb_per_s;
};

constexpr std::array<Gpu, 5> kGpus{{
    {"h100", "H100", 79, 2000, {67, 989, 1979}, 715, 530, 330, 2800, 50, 360, 45},
    {"h200", "H200", 139, 2000, {67, 989, 1979}, 715, 530, 330, 4000, 50, 360, 45},
    {"a100", "A100", 79, 1000, {19.5, 312, 0}, 260, 200, 140, 1700, 24, 230, 22},
    {"l40s", "L40S", 44, 1000, {91.6, 362, 733}, 230, 180, 130, 720, 24, 18, 6},
    {"b200", "B200", 178, 2000, {75, 2250, 4500}, 1500, 1100, 400, 6500, 50, 680, 45},
}};

Hardware hardware_of(const Gpu& gpu) {
  const auto [fp32, bf16, fp8] = gpu.peak_tflops;
  // Most of a matmul's or an attention's memory traffic hides behind its arithmetic.
  const double exposed = 3 * gpu.memory_gb_per_s;
  const double streamed = gpu.memory_gb_per_s;
  return {.device = {.target = {DeviceKind::Cuda},
                     .name = std::string(gpu.name),
                     .has_fp8 = fp8 > 0,
                     .has_fp8_blocks = gpu.key == "h100" || gpu.key == "h200",
                     .peak_flops = {1e12 * fp32, 1e12 * bf16, 1e12 * fp8}},
          .memory_bytes = gpu.memory_gib * kGiB,
          .host_bytes = gpu.host_gib * kGiB,
          .speeds = {.kernels = {{"Matmul", {gpu.matmul_tflops, exposed}},
                                 {"Matmul fp8", {1.8 * gpu.matmul_tflops, exposed}},
                                 {"Matmul fp32", {0.7 * fp32, exposed}},
                                 {"GroupedMatmul", {0.6 * gpu.matmul_tflops, exposed}},
                                 {"GroupedMatmul fp32", {0.2 * fp32, exposed}},
                                 {"Attention cuDNN", {gpu.cudnn_tflops, streamed}},
                                 {"AttentionBackward cuDNN", {0.65 * gpu.cudnn_tflops, streamed}},
                                 {"Attention", {gpu.native_tflops, streamed}},
                                 {"AttentionBackward", {0.55 * gpu.native_tflops, streamed}},
                                 {"Attention fp32", {0.2 * fp32, streamed}},
                                 {"AttentionBackward fp32", {0.1 * fp32, streamed}}},
                     .memory_gb_per_s = gpu.memory_gb_per_s,
                     .launch_us = 3,
                     .host_gb_per_s = gpu.host_gb_per_s,
                     .node_size = 8,
                     .node = {gpu.node_gb_per_s, 5},
                     .network = {gpu.network_gb_per_s, 15},
                     .contention = 0.1}};
}

/// About two AVX2 cores. Only the ratios matter, to rank settings.
Hardware nominal_cpu() {
  return {.device = {.target = {DeviceKind::Cpu}, .name = "nominal CPU"},
          .memory_bytes = 16 * kGiB,
          .host_bytes = 16 * kGiB,
          .speeds = {.kernels = {{"Matmul", {0.17, 30}},
                                 {"GroupedMatmul", {0.15, 20}},
                                 {"Attention", {0.1, 10}},
                                 {"AttentionBackward", {0.08, 10}}},
                     .memory_gb_per_s = 20,
                     .launch_us = 3,
                     .host_gb_per_s = 10,
                     .node_size = 8,
                     .node = {3, 50},
                     .network = {1, 100},
                     .contention = 1}};
}

std::string gpu_keys() {
  return fmt::format("{}", fmt::join(std::views::transform(kGpus, &Gpu::key), ", "));
}

std::optional<Hardware> built_in(const std::string& name) {
  const auto* gpu = std::ranges::find(kGpus, config::lower_case(name), &Gpu::key);
  return gpu == kGpus.end() ? std::nullopt : std::optional(hardware_of(*gpu));
}

int64_t size_in(const std::string& text, const std::string& key) {
  if (const std::optional<int64_t> bytes = config::parse_size(text)) return *bytes;
  reject("{}: '{}' is not a size; write a number and its unit, as in 80GiB", key, text);
}

// The bounds keep every time finite, and catch a figure that is given in bytes or FLOPs.
config::Option& add_rate(config::Section section, const std::string& key, double& field) {
  return section.add(key, field, "").at_least(1e-6).at_most(1e7);
}

void add_link(config::Section section, Link& link) {
  add_rate(section, "gb_per_s", link.gb_per_s);
  section.add("latency_us", link.latency_us, "").at_least(0).at_most(1e7);
}

struct KernelEntry {
  std::string name;
  Rate rate;

  void declare(config::Section section) {
    section.add("class", name, "").required();
    add_rate(section, "tflops", rate.tflops);
    add_rate(section, "gb_per_s", rate.gb_per_s);
  }
};

void take_kernels(const std::vector<KernelEntry>& entries, kernels::meta::Speeds& speeds) {
  for (const KernelEntry& entry : entries) {
    if (!kernels::is_kernel_class(entry.name)) {
      reject(
          "kernels: '{}' is not a class of kernel; write one as in a run's profile-trace.json, "
          "such as 'Matmul bf16'",
          entry.name);
    }
    const bool multiplies =
        entry.name.find("Matmul") != std::string::npos || entry.name.starts_with("Attention");
    if ((multiplies ? entry.rate.tflops : entry.rate.gb_per_s) == 0)
      reject("kernels: '{}' needs {}", entry.name, multiplies ? "tflops" : "gb_per_s");
    if (std::ranges::count(entries, entry.name, &KernelEntry::name) > 1)
      reject("kernels: '{}' is listed twice; keep one", entry.name);
    std::erase_if(speeds.kernels,
                  [&](const auto& listed) { return listed.first.starts_with(entry.name + " "); });
  }
  for (const KernelEntry& entry : entries) speeds.kernels[entry.name] = entry.rate;
}

Hardware base_of(const config::Node& figures) {
  const config::Node* base = figures.child("base");
  const std::string name = base ? config::lower_case(base->text()) : "";
  if (name == "cpu") return nominal_cpu();
  if (const std::optional<Hardware> gpu = built_in(name)) return *gpu;
  reject("base: it must name the figures that the file changes: {} or cpu", gpu_keys());
}

Hardware read_figures(const config::Node& figures) {
  Hardware hardware = base_of(figures);
  kernels::meta::Speeds& speeds = hardware.speeds;
  std::string base;
  std::optional<std::string> memory, host_memory;
  std::optional<double> fp32, bf16, fp8;
  std::vector<KernelEntry> entries;
  config::Schema schema;
  config::Section root = schema.root();
  root.add("base", base, "");
  root.add("name", hardware.device.name, "");
  root.add("memory", memory, "");
  root.add("host_memory", host_memory, "");
  for (const auto& [key, peak] : {std::pair{"fp32", &fp32}, {"bf16", &bf16}, {"fp8", &fp8}})
    root.section("peak_tflops").add(key, *peak, "").at_least(0).at_most(1e7);
  root.list("kernels", entries, "");
  add_rate(root, "memory_gb_per_s", speeds.memory_gb_per_s);
  add_rate(root, "host_gb_per_s", speeds.host_gb_per_s);
  root.add("launch_us", speeds.launch_us, "").at_least(0).at_most(1e7);
  root.add("node_size", speeds.node_size, "").at_least(1).at_most(1 << 20);
  add_link(root.section("node"), speeds.node);
  add_link(root.section("network"), speeds.network);
  root.add("contention", speeds.contention, "").at_least(0).at_most(1);
  schema.bind(figures);

  if (std::ranges::any_of(hardware.device.name, [](char c) { return c >= 0 && c < ' '; }))
    reject("name: it must be one line of plain text");
  if (memory) hardware.memory_bytes = size_in(*memory, "memory");
  if (host_memory) hardware.host_bytes = size_in(*host_memory, "host_memory");
  if (fp32) hardware.device.peak_flops.fp32 = 1e12 * *fp32;
  if (bf16) hardware.device.peak_flops.bf16 = 1e12 * *bf16;
  if (fp8) hardware.device.peak_flops.fp8 = 1e12 * *fp8;
  take_kernels(entries, speeds);
  return hardware;
}

Hardware named_hardware(const std::string& name) {
  if (const std::optional<Hardware> gpu = built_in(name)) return *gpu;
  const std::filesystem::path path = config::expand_home(name);
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) {
    reject("plan.gpu: '{}' is neither a known GPU nor a file; choose {}, or a YAML file of figures",
           name, gpu_keys());
  }
  try {
    return read_figures(config::FileCache().load(path).body);
  } catch (const InputError& error) {
    const std::string_view fault = error.what();
    reject("plan.gpu: {}{}", fault.starts_with(path.string()) ? "" : path.string() + ": ", fault);
  }
}

}  // namespace

Hardware reference_hardware(const kernels::DeviceInfo& device) {
  if (!device.is_gpu()) return nominal_cpu();
  const auto* gpu = std::ranges::find_if(
      kGpus, [&](const Gpu& known) { return device.name.find(known.name) != std::string::npos; });
  return hardware_of(gpu == kGpus.end() ? kGpus.front() : *gpu);
}

Hardware planned_hardware(const engine::PlanOptions& options, const kernels::DeviceInfo& device) {
  Hardware hardware = options.gpu ? named_hardware(*options.gpu) : reference_hardware(device);
  hardware.speeds.node_size = options.node_size.value_or(hardware.speeds.node_size);
  if (options.host_memory) hardware.host_bytes = size_in(*options.host_memory, "plan.host_memory");
  return hardware;
}

engine::Settings with_planned_device(engine::Settings settings) {
  if (settings.mode != engine::Mode::Plan || !settings.plan.gpu) return settings;
  const Hardware hardware = named_hardware(*settings.plan.gpu);
  const auto kind = hardware.is_gpu() ? engine::DeviceChoice::Cuda : engine::DeviceChoice::Cpu;
  if (settings.device != engine::DeviceChoice::Auto && settings.device != kind) {
    reject("device={}: plan.gpu={} is {}; set device=auto", hardware.is_gpu() ? "cpu" : "cuda",
           *settings.plan.gpu, hardware.is_gpu() ? "a GPU" : "a CPU");
  }
  transforms::check_gpu(settings.transforms, hardware.device);
  settings.device = kind;
  return settings;
}

}  // namespace trainer::planner
