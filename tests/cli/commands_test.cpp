#include <algorithm>
#include <random>

#include "framework/config/grammar.h"
#include "framework/config/yaml.h"
#include "tests/cli/process.h"

namespace trainer::cli {
namespace {

namespace fs = std::filesystem;
using testing::check_mentions;

TEST_CASE_FIXTURE(Shell, "the help lists what is installed, within 80 columns") {
  const Outcome help = trainer("");
  CHECK(help.code == 0);
  CHECK(help.out == trainer("--help").out);
  check_mentions(help.out, {"conf=     demo\n", "model=    large small\n", "launcher optim"});
  for (size_t at = 0; at < help.out.size(); at = help.out.find('\n', at) + 1) {
    CHECK(help.out.find('\n', at) - at <= 80);
  }
  CHECK(trainer("--help optim").out ==
        "optim.lr=0.25  (a number, above 0)\n    Peak learning rate\n");
  check_mentions(trainer("--help model").out, {"model.recipe=deep:\n\nmodel.depth=2"});
  check_mentions(trainer("--help 'what to'").out, {"mode="});
  check_mentions(trainer("--help optin").err, {"did you mean 'optim'?"});
  check_mentions(trainer("--keys").out,
                 {"## optim", "| `optim.lr` | a number, above 0 | `0.25` |", "a\\|b"});
  CHECK(trainer("--version").out.starts_with("trainer "));
}

TEST_CASE_FIXTURE(Shell, "--cfg prints the config and runs nothing") {
  CHECK(trainer("conf=demo 'note=${optim.lr}' --cfg job").out ==
        "model:\n  recipe: wide\n  width: 8\noptim:\n  lr: 0.5\nnote: ${optim.lr}\n");
  CHECK(trainer("conf=demo 'note=${act.exit}' -c job --resolve -p note").out == "0\n");
  CHECK(trainer("conf=demo -m optim.lr=1,2 --cfg job -p optim").out == "---\nlr: 1\n---\nlr: 2\n");
  CHECK_FALSE(fs::exists(path() / "rank0.yaml"));
}

TEST_CASE_FIXTURE(Shell, "a config folder holds a user's configs and groups") {
  write("groups/model/own.yaml", "recipe: deep\ndepth: 5\n");
  CHECK(trainer("--config-dir groups conf=demo model=own run.dir=a").code == 0);
  CHECK(seen("a").find("model.depth")->integer() == 5);
  write("mine/job.yaml", "defaults: [demo]\nnote: mine\n");
  CHECK(trainer("-cp mine -cn job run.dir=b").code == 0);
  CHECK(seen("b").find("note")->text() == "mine");
  check_mentions(trainer("--config-path=mine conf=demo").err, {"choose from job", "demo.yaml"});
  check_mentions(trainer("--config-dir nowhere conf=demo").err, {"'nowhere'"});
}

TEST_CASE_FIXTURE(Shell, "--explain shows who set a value, and what it replaced") {
  check_mentions(
      trainer("conf=demo optim.lr=2 --explain optim").out,
      {"optim.lr = 2\n  argument 'optim.lr=2': 2\n", "demo.yaml:5: 0.5\n  default: 0.25\n"});
  check_mentions(trainer("conf=demo --explain optim.rl").err, {"'optim.lr'"});
}

TEST_CASE_FIXTURE(Shell, "bad overrides and bad values are told together, before any work") {
  const Outcome outcome = trainer("conf=demo optim.lrr=1 act.exit=x launcher.nproc=2");
  CHECK(outcome.code == 2);
  CHECK(outcome.out.empty());
  check_mentions(outcome.err, {"'optim.lrr=1'", "'optim.lr'", "act.exit cannot be 'x'"});
  CHECK_FALSE(fs::exists(path() / "rank0.yaml"));
  for (const char* flags : {"--multi", "--cfg", "--cfg hydra", "--resolve", "--job-index 0",
                            "-m --job-index x", "-m --job-index 1", "demo"}) {
    CHECK_MESSAGE(trainer(std::string("conf=demo ") + flags).code == 2, std::string(flags));
  }
}

TEST_CASE_FIXTURE(Shell, "a value that does not parse or resolve hides no other fault") {
  const std::string err =
      trainer("conf=demo 'note=[a' 'optim.lr=${nowhere}' act.exit=x weather=1").err;
  check_mentions(err, {"expected ']'", "no key 'nowhere'", "act.exit cannot be 'x'",
                       "unknown key 'weather'; --help lists"});
  CHECK(std::ranges::count(err, '\n') == 4);
  CHECK_FALSE(fs::exists(path() / "rank0.yaml"));
  for (const char* flags : {"-m", "--cfg job", "--explain note"})
    CHECK(trainer(std::string("conf=demo 'note=[a' ") + flags).code == 2);

  CHECK(trainer("conf=demo 'note=${nowhere}' --explain optim.lr").code == 0);
  check_mentions(trainer("conf=demo 'note=${nowhere}' --explain note").err, {"no key 'nowhere'"});
}

TEST_CASE_FIXTURE(Shell, "a bad choice of group, or a stray sweep, hides no other fault") {
  const std::string err =
      trainer("conf=demo model=huge model.height=2 optim.lr=1,2 act.exit=x weather=1").err;
  check_mentions(err, {"no config 'huge'", "needs --multirun", "act.exit cannot be 'x'",
                       "unknown key 'weather'"});
  CHECK(std::ranges::count(err, '\n') == 4);  // model.height may be a key of the file meant
  CHECK_FALSE(fs::exists(path() / "rank0.yaml"));
  for (const char* words : {"model=huge --cfg job", "model=small,large", "conf=demo,demo"})
    CHECK(trainer(std::string("conf=demo ") + words).code == 2);
}

TEST_CASE_FIXTURE(Shell, "a sweep tells each fault once, with its first job") {
  const std::string err = trainer("conf=demo -m optim.lr=-1,-2 act.exit=x").err;
  check_mentions(err, {"job 0 (optim.lr=-1): argument 'optim.lr=-1'",
                       "job 0 (optim.lr=-1): argument 'act.exit=x'",
                       "job 1 (optim.lr=-2): argument 'optim.lr=-2'"});
  CHECK(std::ranges::count(err, '\n') == 3);
}

TEST_CASE_FIXTURE(Shell, "a job script's settings for Hydra itself work, or are named") {
  const std::string script =
      "conf=demo hydra.run.dir=one hydra.sweep.dir=many hydra.job.chdir=False "
      "hydra/job_logging=disabled hydra.output_subdir=null hydra.job.name=a ";
  REQUIRE(trainer(script + "--run note=a").code == 0);
  CHECK(seen("one").find("note")->text() == "a");
  REQUIRE(trainer(script + "hydra.mode=MULTIRUN note=b,c").code == 0);
  CHECK(seen("many/note=c").find("note")->text() == "c");

  write("job.yaml", "defaults: [demo, override hydra/launcher: joblib]\n");
  for (const char* words :
       {"conf=demo hydra/launcher=joblib", "conf=demo hydra.job.chdir=true", "conf=job.yaml"})
    check_mentions(trainer(words).err, {"Hydra's", "has no counterpart"});
}

TEST_CASE_FIXTURE(Shell, "a file's hydra block works as the same arguments do") {
  write("job.yaml", R"(
defaults: [demo, override hydra/job_logging: disabled, _self_]
hydra:
  job: {name: trial, chdir: false}
  run: {dir: "one/${hydra.job.name}"}
  sweep: {dir: many, subdir: "${hydra.job.num}"}
  job_logging: {handlers: {file: {filename: "${hydra.runtime.output_dir}/log"}}}
)");
  REQUIRE(trainer("conf=job.yaml note=a").code == 0);
  CHECK(seen("one/trial").find("note")->text() == "a");
  REQUIRE(trainer("conf=job.yaml note=b run.dir=mine").code == 0);
  CHECK(seen("mine").find("note")->text() == "b");
  REQUIRE(trainer("conf=job.yaml -m note=c,d").code == 0);
  CHECK(seen("many/note=d").find("note")->text() == "d");
  REQUIRE(trainer("conf=job.yaml hydra.job.name=other note=e").code == 0);
  CHECK(seen("one/other").find("note")->text() == "e");
  check_mentions(trainer("conf=job.yaml --explain run.dir").out, {"one/trial", "job.yaml:5"});

  write("refused.yaml", "defaults: [demo]\nhydra: {mode: MULTIRUN, job: {chdir: true}}\n");
  check_mentions(trainer("conf=refused.yaml").err, {"--multirun", "'hydra.job.chdir'"});
}

TEST_CASE_FIXTURE(Shell, "Hydra's folders may differ by job, and feed other keys") {
  write("job.yaml", "defaults: [demo]\nhydra: {run: {dir: one}, sweep: {dir: 'many/${note}'}}\n");
  REQUIRE(trainer("conf=job.yaml -m note=a,b").code == 0);
  CHECK(seen("many/b").find("note")->text() == "b");
  REQUIRE(trainer("conf=job.yaml hydra.run.dir=two 'note=${hydra.run.dir}/x'").code == 0);
  CHECK(seen("two").find("note")->text() == "two/x");

  write("slip.yaml", "defaults: [demo]\nrun: fast\nhydra: {run: {dir: one}}\n");
  check_mentions(trainer("conf=slip.yaml").err, {"run cannot be 'fast'"});
}

TEST_CASE_FIXTURE(Shell, "either spelling of the run's folder may name the other") {
  write("ours.yaml", "defaults: [demo]\nrun: {dir: a}\nhydra: {run: {dir: '${run.dir}'}}\n");
  write("theirs.yaml",
        "defaults: [demo]\nrun: {dir: '${hydra.run.dir}/c'}\nhydra: {run: {dir: b}}\n");
  for (const auto& [file, folder] : {std::pair{"ours", "a"}, {"theirs", "b/c"}}) {
    REQUIRE(trainer(std::string("conf=") + file + ".yaml note=" + file).code == 0);
    CHECK(seen(folder).find("note")->text() == file);
  }
}

TEST_CASE_FIXTURE(Shell, "any folder that a sweep prints can be pasted back") {
  const std::vector<std::string> pieces{" ", ",", "'", "\"", "\\", "${x}", "$HOME",
                                        "[", "}", "(", "=",  "*",  "é",    "#"};
  std::mt19937 random(1);
  const auto any_text = [&] {
    std::string text = "a";
    for (int i = 0; i < 4; ++i) text += pieces[random() % pieces.size()];
    return text;
  };
  for (int round = 0; round < (testing::long_run() ? 300 : 10); ++round) {
    const std::string note = any_text();
    const std::string table =
        trainer("conf=demo -m " + config::quote_override("run.dir", any_text()) + " " +
                config::quote_for_shell("note=choice(" + config::to_override_value(note) + ")"))
            .out;
    CAPTURE(table);
    const size_t column = table.find("1.7500") + std::string("val_loss  ").size();
    const std::string printed = table.substr(column, table.size() - column - 1);
    REQUIRE(trainer("conf=demo note=" + printed).code == 0);
    CHECK(seen(seen(".").find("note")->text()).find("note")->text() == note);
  }
}

TEST_CASE_FIXTURE(Shell, "a printed override can be pasted into a shell") {
  for (const char* text : {"epoch=3,a b", "it's \"so\" \\", "$HOME `id` ${x}", "~", "1e3", "???",
                           "[é]*;\nnext", "-m", ""}) {
    REQUIRE(trainer("conf=demo " + config::quote_override("note", text)).code == 0);
    CHECK(seen(".").find("note")->is_string());
    CHECK(seen(".").find("note")->text() == text);
  }
}

TEST_CASE_FIXTURE(Shell, "bash completes keys and values") {
  const auto complete = [&](const std::string& line) {
    return run("env COMP_POINT=99 COMP_LINE='trainer " + line + "' $T --complete trainer").out;
  };
  CHECK(complete("conf=demo opt") == "optim.lr=\n");
  CHECK(complete("model=l") == "large\n");
  CHECK(complete("act.wait=") == "no\nuntil_stopped\nforever\n");
  CHECK(complete("--mu") == "--multirun\n");
  CHECK(complete("-m ++opt") == "++optim.lr=\n");
  CHECK(complete("+act.wait=f") == "forever\n");
  CHECK(complete("model.recipe=") == "wide\ndeep\n");
  CHECK(complete("--explain opt") == "optim\noptim.lr\n");
  CHECK(complete("--cfg ") == "job\n");
  CHECK(complete("--config-dir ").empty());
  write("mine/model/lean.yaml", "");
  CHECK(complete("--config-dir mine model=l") == "large\nlean\n");
  check_mentions(
      run("bash -c 'eval \"$(\"$0\" -sc install=bash)\"; complete -p fake_trainer' $T").out,
      {"/fake_trainer --complete' fake_trainer"});
}

TEST_CASE_FIXTURE(Shell, "a sweep carries on past a failure, and ends with a table") {
  const Outcome outcome = trainer("conf=demo -m run.dir=s act.exit=1,0 optim.lr=0.5,0.1");
  CHECK(outcome.code == 1);
  CHECK(outcome.out ==
        "job  act.exit  optim.lr  status     step  loss    val_loss  folder\n"
        "0    1         0.5       failed(1)  7     1.2500  1.7500    s/act.exit=1+optim.lr=0.5\n"
        "1    1         0.1       failed(1)  7     0.2500  0.3500    s/act.exit=1+optim.lr=0.1\n"
        "2    0         0.5       done       7     1.2500  1.7500    s/act.exit=0+optim.lr=0.5\n"
        "3    0         0.1       done       7     0.2500  0.3500    s/act.exit=0+optim.lr=0.1\n");
  check_mentions(outcome.err, {"best: job 3 (act.exit=0 optim.lr=0.1)", "s/sweep.html"});
  check_mentions(testing::read_file(path() / "s/sweep.csv"),
                 {"\n1,1,0.1,failed(1),false,7,0.25,", "\n3,0,0.1,done,true,7,0.25,"});
  check_mentions(testing::read_file(path() / "s/sweep.html"), {R"(<tr class="j3 best">)"});
}

TEST_CASE_FIXTURE(Shell, "a sweep stores its table beside its jobs, and over no user's file") {
  REQUIRE(trainer("conf=demo -m note=x,y 'run.dir=own/${note}/run'").code == 0);
  check_mentions(testing::read_file(path() / "own/sweep.csv"), {",x/run\n"});
  REQUIRE(trainer("conf=demo -m run.dir=p,q").code == 0);
  CHECK(fs::exists(fs::directory_iterator(path() / "outputs")->path() / "sweep.html"));

  write("s/sweep.csv", "mine");
  const Outcome outcome = trainer("conf=demo -m note=x,y run.dir=s");
  CHECK(outcome.code == 0);
  check_mentions(outcome.err, {"warning", "s/sweep.csv"});
  CHECK(testing::read_file(path() / "s/sweep.csv") == "mine");
}

TEST_CASE_FIXTURE(Shell, "a sweep checks every job before it starts one") {
  const Outcome outcome = trainer("conf=demo -m run.dir=s optim.lr=1,-1");
  CHECK(outcome.code == 2);
  check_mentions(outcome.err, {"job 1 (optim.lr=-1)", "above 0"});
  CHECK_FALSE(fs::exists(path() / "s"));
}

TEST_CASE_FIXTURE(Shell, "a sweep stops with its job, and says how to go on") {
  const Outcome outcome = trainer("conf=demo -m act.exit=75,0 'run.dir=y${now:%Y}'");
  CHECK(outcome.code == 75);
  check_mentions(outcome.out, {"stopped", "waiting"});
  check_mentions(outcome.err, {"conf=demo -m act.exit=75,0 run.dir=y2"});
  check_mentions(trainer("conf=demo -m act.exit=75,0 note=http://me:secret@host").err,
                 {"'note=http://***@host'"});
}

TEST_CASE_FIXTURE(Shell,
                  "a task of an array checks its own job, and finds the whole sweep's folder") {
  CHECK(trainer("conf=demo -m optim.lr=1,-1 --job-index 0 run.dir=bad").code == 0);
  CHECK(trainer("conf=demo -m optim.lr=1,-1 --job-index 1 run.dir=bad").code == 2);

  const std::string sweep =
      "conf=demo -m +vars.n=0,1,2 '+vars.dirs=[p,q,p]' 'run.dir=far/${vars.dirs.${vars.n}}' ";
  for (const char* index : {"0", "1", "2"})
    REQUIRE(trainer(sweep + "--job-index " + index).code == 0);
  for (const char* folder : {"far/p/vars.n=0", "far/q", "far/p/vars.n=2"})
    CHECK(fs::exists(path() / folder / "rank0.yaml"));
}

TEST_CASE_FIXTURE(Shell, "a sweep finds the folder that release 0.1 gave it") {
  write("outputs/sweep-59aff9c6/note=a/metrics.jsonl", "");
  REQUIRE(trainer("conf=demo -m note=a,b --job-index 1").code == 0);
  CHECK(seen("outputs/sweep-59aff9c6/note=b").find("note")->text() == "b");
}

TEST_CASE_FIXTURE(Shell, "each job has one folder, however it is started") {
  const std::string sweep = "conf=demo -m note=../a,.._a,.._a ";
  REQUIRE(trainer(sweep + "--job-index 1").code == 0);
  const fs::path root = *fs::directory_iterator(path() / "outputs");
  CHECK(seen(root / "note=.._a").find("note")->text() == ".._a");
  REQUIRE(trainer(sweep).code == 0);
  CHECK(std::distance(fs::directory_iterator(path() / "outputs"), {}) == 1);
  CHECK(std::distance(fs::directory_iterator(root), {}) == 5);  // with the table and the report

  REQUIRE(trainer("conf=demo -m note=x,y 'run.dir=own/${note}'").code == 0);
  CHECK(seen("own/y").find("note")->text() == "y");
  write("own/y/.lock", "");
  REQUIRE(trainer("conf=demo -m mode=eval note=p,q run.dir=own/y").code == 0);
  CHECK(seen("own/y").find("note")->text() == "q");
}

}  // namespace
}  // namespace trainer::cli
