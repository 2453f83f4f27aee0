#include "framework/cli/launch.h"

#include <array>
#include <climits>
#include <cstdlib>
#include <system_error>
#include <thread>

#include <fcntl.h>
#include <unistd.h>

#include "framework/base/environment.h"
#include "framework/base/error.h"
#include "framework/base/terminal.h"
#include "framework/cli/supervisor.h"
#include "framework/comm/gloo_transport.h"
#include "framework/comm/launcher.h"
#include "framework/comm/mpi_transport.h"
#include "framework/comm/socket.h"
#include "framework/comm/stand_in_home.h"

namespace trainer::cli {
namespace {

/// The user's own settings win.
constexpr std::pair<const char*, const char*> kMpiDefaults[] = {
    {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
    {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
    // Shared memory only, which spares the search for a network.
    {"OMPI_MCA_pml", "ob1"},
    {"OMPI_MCA_btl", "self,vader"},
    {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},  // containers forbid it, noisily
    {"OMPI_MCA_mpi_yield_when_idle", "1"},
    // mpirun insists on finding a remote shell, which it will not use.
    {"OMPI_MCA_plm_rsh_agent", "/bin/false"},
    {"PATH", "/usr/bin:/bin"},
    {"OMPI_MCA_orte_execute_quiet", "1"},
};

Words local_launcher(const std::string& count) {
  // That of the MPI this program was built with, else the one on PATH.
  const std::string mpirun = access(TRAINER_MPIRUN, X_OK) == 0 ? TRAINER_MPIRUN : "mpirun";
  const std::string host = "localhost:" + count;
  if (comm::is_open_mpi())
    return {mpirun, "-n", count, "--host", host, "--oversubscribe", "--bind-to", "none"};
  return {mpirun, "-n", count, "-hosts", host, "-launcher", "fork"};
}

/// A pipe that is filled from standard input for as long as this process lives. The launcher is in
/// the terminal's background, and may not read it directly.
int pipe_from_stdin() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    throw std::system_error(errno, std::generic_category(), "pipe2");
  std::thread([out = ends[1]] {
    std::array<char, PIPE_BUF> block{};
    for (ssize_t count = 0; (count = read(STDIN_FILENO, block.data(), block.size())) > 0;) {
      if (write(out, block.data(), count) != count) break;
    }
    close(out);
  }).detach();
  return ends[0];
}

int launch_with_mpi(int64_t ranks, const Words& command, int input) {
  for (const auto& [name, value] : kMpiDefaults) setenv(name, value, 0);
  comm::set_stand_in_home();
  const Words launcher = local_launcher(std::to_string(ranks));
  Words words = launcher;
  words.insert(words.end(), command.begin(), command.end());
  const int code = Supervisor().run(words, input);
  if (code == 1) {
    // A quiet mpirun also hides its own failure to start. This prints that, or else nothing.
    setenv("OMPI_MCA_orte_execute_quiet", "0", 1);
    words = {"timeout", "--signal=KILL", "5"};  // mpirun can hang on ranks that end at once
    words.insert(words.end(), launcher.begin(), launcher.end());
    words.emplace_back("true");
    Supervisor().run(words);
  }
  return code;
}

void set_variable(const char* name, const std::string& value) {
  if (setenv(name, value.c_str(), 1) != 0) throw std::bad_alloc();
}

/// Starts this machine's ranks with the variables that torchrun would give them.
int launch_with_variables(int ranks, comm::NodePlace place, const Words& command, int input) {
  comm::require_gloo();
  comm::Socket reserved;
  if (place.nodes == 1) {
    reserved = comm::Socket::reserve_port();
    place.host = reserved.address();
    place.port = reserved.port();
  }
  unsetenv("TORCHELASTIC_RUN_ID");  // of a torchrun whose only worker this is
  unsetenv("TORCHELASTIC_USE_AGENT_STORE");
  set_variable("MASTER_ADDR", place.host);
  set_variable("MASTER_PORT", std::to_string(place.port));
  set_variable("WORLD_SIZE", std::to_string(place.nodes * ranks));
  return Supervisor().run_copies(command, ranks, input, [&](int local_rank) {
    set_variable("RANK", std::to_string(place.node * ranks + local_rank));
    set_variable("LOCAL_RANK", std::to_string(local_rank));
  });
}

bool prefers_gloo() {
  const std::string name = environment("TRAINER_TRANSPORT");
  if (!name.empty() && name != "mpi" && name != "gloo")
    reject("TRAINER_TRANSPORT={}: set it to mpi or gloo, or unset it", name);
  return name == "gloo";
}

}  // namespace

int launch_ranks(int64_t ranks, const Words& command, bool forwards_input) {
  describe_terminal_to_ranks();
  Words words = command;
  words[0] = executable();
  const int input = forwards_input ? pipe_from_stdin() : -1;
  if (comm::find_launcher() == comm::Launcher::PerNode) {
    const comm::NodePlace place = comm::read_node_place();
    const int count = ranks > 1 ? static_cast<int>(ranks) : place.ranks_per_node.value_or(1);
    return launch_with_variables(count, place, words, input);
  }
  return prefers_gloo() ? launch_with_variables(static_cast<int>(ranks), {}, words, input)
                        : launch_with_mpi(ranks, words, input);
}

std::filesystem::path executable() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::time_t start_time() {
  constexpr const char* kVariable = "TRAINER_START_TIME";
  setenv(kVariable, std::to_string(std::time(nullptr)).c_str(), 0);
  return std::strtoll(std::getenv(kVariable), nullptr, 10);
}

}  // namespace trainer::cli
