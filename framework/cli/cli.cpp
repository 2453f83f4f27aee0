#include "framework/cli/cli.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "framework/base/credentials.h"
#include "framework/base/installed_files.h"
#include "framework/base/terminal.h"
#include "framework/cli/completion.h"
#include "framework/cli/help.h"
#include "framework/cli/hydra_settings.h"
#include "framework/cli/launch.h"
#include "framework/cli/multirun.h"
#include "framework/comm/launcher.h"
#include "framework/comm/stand_in_home.h"
#include "framework/comm/stop_request.h"
#include "framework/config/yaml.h"
#include "framework/runs/identity.h"

namespace trainer::cli {
namespace {

namespace fs = std::filesystem;
using config::Node;
using Overrides = std::vector<config::Override>;

fs::path shipped_conf_dir() {
  const fs::path installed = install_prefix() / "share/trainer/conf";
  std::error_code ignored;
  return fs::is_directory(installed, ignored) ? installed : TRAINER_SOURCE_CONF;
}

/// The folder that a program gave to `run`, made absolute; empty if it gave none.
fs::path own_conf_dir(const fs::path& given) {
  if (given.empty()) return {};
  fs::path folder = (executable().parent_path() / given).lexically_normal();
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) {
    reject("this program's config folder '{}' does not exist; copy it along with the program",
           folder.string());
  }
  return folder;
}

int print(const std::string& text) {
  print_to_stdout(text);
  return kDone;
}

void print_error(const std::string& message) {
  std::istringstream lines(message);
  std::string out;
  for (std::string line; std::getline(lines, line);)
    out += "error: " + hide_credentials(line) + '\n';
  print_to_stderr(out);
}

/// Under a launcher the ranks meet first, so that one reports for all and none ends the job before.
/// The steps mirror the start of engine::run, which ranks whose config was good are in.
void report_bad_input(const std::string& message) {
  constexpr double kSecondsWithoutMpi = 10;  // for ranks that may never have been started
  const comm::Launcher launcher = comm::find_launcher();
  if (launcher == comm::Launcher::None || launcher == comm::Launcher::PerNode)
    return print_error(message);
  comm::World world;
  try {
    world = comm::World::join(launcher == comm::Launcher::Mpi ? comm::kDefaultTimeoutSeconds
                                                              : kSecondsWithoutMpi);
  } catch (const comm::StoppedAtStart&) {
    return print_error(message);
  } catch (const std::runtime_error&) {
    return print_error(message);
  }
  try {
    world.agree([&] { throw InputError(message); });
  } catch (const InputError& error) {
    if (world.is_root()) print_error(error.what());
  }
  world.barrier();
}

class Program {
 public:
  Program(Arguments arguments, const Recipes& recipes, const fs::path& own_dir)
      : arguments_(std::move(arguments)),
        recipes_(recipes),
        composer_({arguments_.config_dirs, shipped_conf_dir(), start_time(),
                   [this](const Node& config) { return declared_keys(config); }, own_dir}) {}

  int run() {
    if (only_prints()) comm::release_stop_signals();
    if (!arguments_.malformed.empty()) refuse_malformed();
    if (arguments_.shell_completion) return print(completion_command(executable()) + '\n');
    if (arguments_.version) return print(fmt::format("trainer {}\n", TRAINER_VERSION));
    if (arguments_.key_reference) return print(key_reference(recipes_));
    if (arguments_.help) return print(help());
    if (only_prints()) return print(inspect());
    comm::check_launcher();
    if (!arguments_.multirun) return start(arguments_.overrides, arguments_.command);

    if (!arguments_.job_index && comm::World::under_launcher()) {
      reject(
          "a sweep starts its own ranks: use launcher.nproc=N in place of the launcher, or run "
          "one job with --job-index N");
    }
    const auto checked = [this](const Overrides& job) { return check(job, false).settings; };
    if (!arguments_.job_index) return run_sweep(jobs(), arguments_, checked);
    const auto unchecked = [this](const Overrides& job) { return settings_of(job); };
    const Overrides job = job_of_sweep(jobs(), *arguments_.job_index, checked, unchecked);
    return start(job, arguments_.command_for(job));
  }

 private:
  struct Checked {
    Node settings;
    int64_t ranks = 1;
  };

  bool only_prints() const { return arguments_.print_config || arguments_.explain; }

  /// Together with what else is wrong with a single job.
  void refuse_malformed() {
    config::Problems problems;
    for (const std::string& message : arguments_.malformed) problems.add(message);
    if (!arguments_.multirun && !only_prints())
      problems.check([&] { check(arguments_.overrides, false); });
    problems.raise();
  }

  /// The chosen recipe's keys, then the other recipes', which an override may yet switch to.
  std::vector<config::KeyInfo> declared_keys(const Node& config) {
    // A config folder that names no model is not for training, and prints as Hydra would print it.
    const auto names_a_model = [&](std::string_view key) {
      return config.find(key) ||
             std::ranges::count(arguments_.overrides, key, &config::Override::key) > 0;
    };
    if (only_prints() && !arguments_.config_dirs.empty() && !names_a_model("model.recipe") &&
        !names_a_model("model.pretrained")) {
      return {};
    }
    const Node* chosen = config.find("model.recipe");
    std::string recipe = chosen ? chosen->text() : "";
    if (std::ranges::count(recipes_, recipe, &RecipeEntry::name) == 0) recipe.clear();
    std::vector<config::KeyInfo>& keys = keys_by_recipe_[recipe];
    if (!keys.empty()) return keys;
    for (const std::string& name : {recipe, std::string()}) {
      for (const config::KeyInfo& info : modes::known_keys(recipes_, name)) {
        if (std::ranges::count(keys, info.key, &config::KeyInfo::key) == 0) keys.push_back(info);
      }
    }
    return keys;
  }

  std::string help() const {
    if (arguments_.help_topics.empty()) return overview(composer_.search_path({}), recipes_);
    std::string out;
    for (const std::string& topic : arguments_.help_topics) out += describe(topic, recipes_);
    return out;
  }

  std::vector<config::Job> jobs() const {
    if (!arguments_.multirun) return {{arguments_.overrides}};
    auto all = expand_sweep(arguments_.overrides, composer_.search_path(arguments_.overrides));
    if (const auto& index = arguments_.job_index;
        index && (*index < 0 || *index >= std::ssize(all))) {
      reject("there is no --job-index {}: the sweep's jobs are 0 to {}", *index, all.size() - 1);
    }
    return all;
  }

  config::Composition compose(const Overrides& overrides, config::Problems& problems) {
    config::Composition composition = composer_.compose(overrides, problems);
    adopt_hydra_settings(composition, arguments_.multirun);
    return composition;
  }

  /// What `--cfg` and `--explain` print: a document for each job.
  std::string inspect() {
    std::vector<config::Job> chosen = jobs();
    if (arguments_.job_index) chosen = {chosen[*arguments_.job_index]};
    std::string out;
    for (const config::Job& job : chosen) {
      config::Problems problems;
      const config::Composition composition = compose(job.overrides, problems);
      problems.raise();
      if (arguments_.multirun) out += "---\n";
      out += arguments_.explain
                 ? printable(hide_credentials(explain(*arguments_.explain, composition)))
                 : to_text(composition);
    }
    return out;
  }

  std::string to_text(const config::Composition& composition) const {
    Node config = arguments_.resolve ? composition.resolved() : composition.config;
    if (Node* uri = config.find("run.mlflow_uri"); uri && uri->is_string())
      *uri = hide_credentials(uri->text());
    const Node* part = config.find(arguments_.package);
    if (!part) reject("--package: the config has no '{}'; see --cfg job", arguments_.package);
    return to_yaml(*part,
                   arguments_.resolve ? config::Strings::Verbatim : config::Strings::Escaped);
  }

  /// As far as they can be had: the job's own task reports its faults.
  Node settings_of(const Overrides& overrides) {
    config::Problems ignored;
    try {
      return compose(overrides, ignored).settings(ignored);
    } catch (const InputError&) {
      return Node::map();
    }
  }

  /// Throws all that is wrong with the overrides and with the values, at once. A valid job that is
  /// about to run tries its model itself.
  Checked check(const Overrides& overrides, bool is_about_to_run) {
    config::Problems problems;
    const config::Composition composition = compose(overrides, problems);
    Checked checked;
    Words doubtful;
    problems.check([&] {
      checked.settings = composition.settings(problems);
      doubtful = composition.doubtful_keys(checked.settings);
      checked.ranks = modes::validate(checked.settings, recipes_, doubtful);
    });
    if (!is_about_to_run || !problems.empty())
      problems.check([&] { modes::check_model_config(checked.settings, recipes_, doubtful); });
    problems.raise();
    return checked;
  }

  /// Any other job leaves standard input alone, for the loop of a script that may be reading it.
  static bool may_chat(const config::Node& settings) {
    const std::string prompt = runs::text_at(settings, "generate.prompt");
    const config::Node* input = settings.find("generate.input");
    return runs::mode_of(settings) == "generate" && (prompt.empty() || prompt == "\n") &&
           (!input || input->is_null() || (input->is_list() && input->items().empty()));
  }

  int start(const Overrides& overrides, const Words& command) {
    const auto [settings, ranks] = check(overrides, true);
    const comm::Launcher launcher = comm::find_launcher();
    if (launcher == comm::Launcher::PerNode || (launcher == comm::Launcher::None && ranks > 1))
      return launch_ranks(ranks, command, may_chat(settings));
    return modes::run(settings, recipes_, command);
  }

  Arguments arguments_;
  const Recipes& recipes_;
  config::Composer composer_;
  std::map<std::string, std::vector<config::KeyInfo>> keys_by_recipe_;
};

/// For bash's `complete -C`, which passes the line and the cursor in the environment.
int complete(const Recipes& recipes, const fs::path& own_dir) {
  const char* line = std::getenv("COMP_LINE");
  const char* cursor = std::getenv("COMP_POINT");
  if (!line || !cursor) {
    reject("--complete is for bash: {}", completion_command("trainer"));
  }
  std::string out;
  const std::string typed = std::string(line).substr(0, std::strtoul(cursor, nullptr, 10));
  for (const auto& word : completions(typed, {own_dir, shipped_conf_dir()}, recipes)) {
    out += word + '\n';
  }
  return print(out);
}

}  // namespace

int run(int argc, char** argv, const Recipes& recipes, const fs::path& own_configs) {
  try {
    try {
      comm::catch_stop_signals();  // first of all: a scheduler may signal at any moment
      comm::unset_stand_in_home();
      const Words command(argv, argv + argc);
      const fs::path own_dir = own_conf_dir(own_configs);
      if (argc > 1 && command[1] == "--complete") return complete(recipes, own_dir);
      return Program(Arguments::parse(command), recipes, own_dir).run();
    } catch (const InputError& error) {
      report_bad_input(error.what());
      return kBadInput;
    }
  } catch (const std::exception& error) {
    print_error(error.what());
    return kFailed;
  }
}

}  // namespace trainer::cli
