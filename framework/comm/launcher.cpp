#include "framework/comm/launcher.h"

#include <charconv>
#include <cstdlib>
#include <fstream>
#include <functional>

#include <unistd.h>

#include "framework/base/environment.h"
#include "framework/base/error.h"
#include "framework/comm/gloo_transport.h"
#include "framework/comm/mpi_transport.h"

namespace trainer::comm {
namespace {

constexpr int kMaxRanks = 1 << 16;
constexpr int kMaxPort = 65535;
constexpr int kDefaultPort = 29500;  // PyTorch's

bool is_set(const char* variable) { return !environment(variable).empty(); }

std::optional<int> parse_number(std::string_view text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

bool is_several(const char* variable) {
  return parse_number(environment(variable)).value_or(0) > 1;
}

int number_in(const char* variable, int least, int most) {
  const std::optional<int> number = parse_number(environment(variable));
  if (!number || *number < least || *number > most)
    reject("{}={}: set it to a number from {} to {}", variable, environment(variable), least, most);
  return *number;
}

/// The number of this process among `count`, which the variable `counter` gave.
int index_in(const char* variable, const char* counter, int count) {
  const int index = number_in(variable, 0, kMaxRanks);
  if (index >= count) {
    reject("{}={} must be less than {}={}; give all processes the same {}, and number them from 0",
           variable, index, counter, count, counter);
  }
  return index;
}

const char* either(const char* preferred, const char* other) {
  return is_set(preferred) ? preferred : other;
}

int port_in(const char* variable) {
  return is_set(variable) ? number_in(variable, 1, kMaxPort) : kDefaultPort;
}

/// The words of a file in /proc, each of which ends in a zero.
std::vector<std::string> words_in(const std::string& path) {
  std::vector<std::string> words;
  std::ifstream file(path);
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return words;
}

/// Two jobs may be given one address by mistake, and then only their arguments tell them apart.
std::string identify_job(const std::string& launchers_id) {
  if (is_set("TRAINER_JOB_ID")) return environment("TRAINER_JOB_ID");
  const std::vector<std::string> command = words_in("/proc/self/cmdline");
  std::string job = launchers_id;
  for (size_t index = 1; index < command.size(); ++index) job += '\0' + command[index];
  return job;
}

Invitation invitation_of_variables() {
  for (const char* variable : {"RANK", "MASTER_ADDR"}) {
    if (is_set(variable)) continue;
    reject(
        "WORLD_SIZE={} says that this is one of several ranks, but {} is not set; set RANK, "
        "MASTER_ADDR and MASTER_PORT for each of them, or unset WORLD_SIZE to run alone or with "
        "launcher.nproc",
        environment("WORLD_SIZE"), variable);
  }
  const int size = number_in("WORLD_SIZE", 1, kMaxRanks);
  const bool is_torchrun = is_set("TORCHELASTIC_RUN_ID");
  return {
      .rank = index_in("RANK", "WORLD_SIZE", size),
      .size = size,
      .host = environment("MASTER_ADDR"),
      .ports = {port_in("MASTER_PORT")},
      .port_is_store = environment("TORCHELASTIC_USE_AGENT_STORE") == "True",
      .is_one_machine = is_torchrun && environment("LOCAL_WORLD_SIZE") == environment("WORLD_SIZE"),
      .job = identify_job(environment("TORCHELASTIC_RUN_ID"))};
}

Invitation invitation_of_srun() {
  // Slurm gives a step no port. These lie below Linux's ephemeral ports, and below PyTorch's.
  constexpr int kFirstPort = 20000, kPorts = 9000, kCandidates = 4;
  const int size = number_in("SLURM_STEP_NUM_TASKS", 1, kMaxRanks);
  Invitation invitation{
      .rank = index_in("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", size),
      .size = size,
      .host = environment("MASTER_ADDR", first_host(environment("SLURM_STEP_NODELIST"))),
      .is_one_machine = environment("SLURM_STEP_NUM_NODES") == "1",
      .job =
          fmt::format("{} {}.{} {}", environment("SLURM_CLUSTER_NAME"), environment("SLURM_JOB_ID"),
                      environment("SLURM_STEP_ID"), environment("SLURM_RESTART_COUNT"))};
  if (invitation.host.empty())
    reject("SLURM_STEP_NODELIST is not set; set MASTER_ADDR to the node of the first task");
  if (is_set("MASTER_PORT")) {
    invitation.ports = {port_in("MASTER_PORT")};
    return invitation;
  }
  const size_t hash = std::hash<std::string>()(invitation.job);
  for (size_t index = 0; index < kCandidates; ++index)
    invitation.ports.push_back(kFirstPort + static_cast<int>((hash % kPorts + index) % kPorts));
  return invitation;
}

/// Kubeflow writes a fixed number of nodes as "2" or as "2:2".
std::optional<int> fixed_node_count() {
  const std::string text = environment("PET_NNODES");
  const size_t colon = text.find(':');
  const std::optional<int> least = parse_number(text.substr(0, colon));
  return colon == std::string::npos || least == parse_number(text.substr(colon + 1)) ? least
                                                                                     : std::nullopt;
}

}  // namespace

Launcher find_launcher() {
  // First, because mpirun or srun may have started torchrun, and left it their variables.
  const bool is_torchrun = is_set("TORCHELASTIC_RUN_ID");
  if (is_torchrun && is_several("WORLD_SIZE")) return Launcher::Torchrun;
  // Open MPI would abort under srun --mpi=pmi2.
  if (is_set("PMIX_RANK") || is_set("OMPI_COMM_WORLD_RANK") ||
      (!is_open_mpi() && is_set("PMI_RANK")))
    return Launcher::Mpi;
  if (is_torchrun) return Launcher::None;
  // Kubeflow's RANK then counts pods, while its WORLD_SIZE counts the processes of all pods.
  if (is_set("PET_NNODES") && !is_set("LOCAL_RANK") &&
      (fixed_node_count() != 1 || is_several("PET_NPROC_PER_NODE")))
    return Launcher::PerNode;
  // RANK alone may be a user's own variable.
  if (is_set("WORLD_SIZE") && is_set("RANK") && is_set("MASTER_ADDR") &&
      (environment("WORLD_SIZE") != "1" || environment("RANK") != "0"))
    return Launcher::Variables;
  if (is_several("SLURM_STEP_NUM_TASKS")) return Launcher::Srun;
  return is_several("WORLD_SIZE") ? Launcher::Variables : Launcher::None;
}

bool under_srun() { return is_set("SLURM_STEP_NUM_TASKS") && !is_set("OMPI_COMM_WORLD_RANK"); }

void check_launcher() {
  const Launcher launcher = find_launcher();
  if (launcher == Launcher::None && is_several("PMI_SIZE")) {
    reject(
        "PMI_SIZE={0} says that the launcher of another MPI started {0} copies, which cannot find "
        "each other and would each work alone; start the ranks with launcher.nproc, srun or the "
        "mpirun of this build's MPI, or unset PMI_SIZE if this is the only copy",
        environment("PMI_SIZE"));
  }
  if (launcher == Launcher::None || launcher == Launcher::Mpi) return;
  if (launcher == Launcher::PerNode) {
    read_node_place();
  } else {
    read_invitation();
  }
  require_gloo();
}

Invitation read_invitation() {
  return find_launcher() == Launcher::Srun ? invitation_of_srun() : invitation_of_variables();
}

NodePlace read_node_place() {
  const int nodes = fixed_node_count().value_or(0);
  if (nodes < 1 || nodes > kMaxRanks) {
    reject("PET_NNODES={}: set it to one number of nodes, or start an elastic job with torchrun",
           environment("PET_NNODES"));
  }
  NodePlace place{.nodes = nodes,
                  .host = environment(either("PET_MASTER_ADDR", "MASTER_ADDR")),
                  .port = port_in(either("PET_MASTER_PORT", "MASTER_PORT"))};
  // It may also be a word, such as "auto".
  if (parse_number(environment("PET_NPROC_PER_NODE")))
    place.ranks_per_node = number_in("PET_NPROC_PER_NODE", 1, 1024);
  if (nodes == 1) return place;
  if (place.host.empty() || !is_set(either("PET_NODE_RANK", "RANK"))) {
    reject(
        "PET_NNODES={} says that this is one of several nodes; also set PET_NODE_RANK to its "
        "number and PET_MASTER_ADDR to the address of node 0, or unset PET_NNODES",
        nodes);
  }
  place.node = index_in(either("PET_NODE_RANK", "RANK"), "PET_NNODES", nodes);
  return place;
}

bool torchrun_limited_threads() {
  if (find_launcher() != Launcher::Torchrun || environment("OMP_NUM_THREADS") != "1") return false;
  // This file has the variables that torchrun was started with, and not those that it added.
  const std::vector<std::string> given = words_in(fmt::format("/proc/{}/environ", getppid()));
  for (const std::string& variable : given) {
    if (variable.starts_with("OMP_NUM_THREADS=")) return false;
  }
  return !given.empty();
}

std::string first_host(std::string_view list) {
  std::string name;
  bool in_brackets = false, is_first_number = true;
  for (const char letter : list) {
    if (letter == '[' || letter == ']') {
      in_brackets = letter == '[';
      is_first_number = true;
    } else if (in_brackets && (letter == '-' || letter == ',')) {
      is_first_number = false;
    } else if (letter == ',') {
      break;
    } else if (is_first_number) {
      name += letter;
    }
  }
  return name;
}

}  // namespace trainer::comm
