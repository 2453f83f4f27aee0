#include "tests/config/fixture.h"

namespace trainer::config {
namespace {

struct Project : Tree {
  Project() {
    write("shipped/main.yaml",
          "defaults: [{net: small}, {log: null}, _self_]\nnet: {drop: 0}\nl: [1, 2]");
    write("shipped/bare.yaml", "seed: 1");
    write("shipped/net/small.yaml", "defaults: [{act: relu}]\nwidth: 1\ndrop: 9");
    write("shipped/net/big.yaml", "defaults: [small]\nwidth: 2");
    write("shipped/net/act/relu.yaml", "name: relu");
    write("shipped/net/act/gelu.yaml", "name: gelu");
    write("shipped/log/csv.yaml", "csv: 1");
    write("shipped/log/board.yml", "board: 1");
    write("shipped/trial/wide.yaml",
          "# A comment first.\n# @package _global_\ndefaults: [{override /net: big}]\nseed: 5");
  }

  std::string at(const std::string& key, Words words) const {
    words.insert(words.begin(), "conf=main");
    const Node config = resolved(words);
    return config.find(key) ? config.find(key)->text() : "absent";
  }
  Node mine(std::string_view text, Words words = {}) const {
    write("mine/job.yaml", text);
    words.push_back(conf("mine/job.yaml"));
    return resolved(words);
  }
};

TEST_CASE_FIXTURE(Project, "groups are chosen, added and deleted") {
  CHECK(at("", {}) == "{net: {act: {name: relu}, width: 1, drop: 0}, l: [1, 2]}");
  CHECK(at("net", {"net.width=3", "net/act=gelu", "net=big"}) ==
        "{act: {name: gelu}, width: 3, drop: 0}");
  CHECK(at("log", {"log=[csv,board]"}) == "{csv: 1, board: 1}");
  CHECK(at("net", {"~net"}) == "{drop: 0}");
  CHECK(at("net", {"net=null"}) == "{drop: 0}");
  CHECK(at("net.width", {"+trial=wide"}) == "2");
  CHECK(at("net.width", {"+trial=wide", "net=small"}) == "1");
  CHECK(at("teacher", {"+net@teacher=big", "net/act@teacher.act=gelu"}) ==
        "{act: {name: gelu}, width: 2, drop: 9}");
  check_refused([&] { at("", {"net=huge"}); }, {"'net=huge'", "big, small"});
  check_refused([&] { at("", {"+net=big"}); }, {"also chosen", "net=NAME"});
  check_refused([&] { at("", {"~net=big"}); }, {"~net=big"});
  check_refused([&] { resolved({"conf=mian"}); }, {"'mian'", "bare, main"});
}

TEST_CASE_FIXTURE(Project, "a shipped group needs no default to be chosen") {
  CHECK(resolved({"conf=bare", "net=big"}).find("net.width")->integer() == 2);
}

TEST_CASE_FIXTURE(Project, "values are set, added and deleted") {
  CHECK(at("l", {"l[0]=7", "l.-1=8"}) == "[7, 8]");
  CHECK(at("l", {"~l.0"}) == "[2]");
  CHECK(at("net", {"net={width:4}", "~net.act", "++net.new=1"}) == "{width: 4, drop: 0, new: 1}");
  CHECK(at("", {"~l", "+twin=${net.act}", "twin.name=tanh", "~net.width=1"}) ==
        "{net: {act: {name: relu}, drop: 0}, twin: {name: tanh}}");
  check_refused(
      [&] {
        at("", {"net.widht=1", "l.2=0", "+net.drop=1", "net.act=gelu", "net={x:1}"});
      },
      {"did you mean 'net.width'?", "l has 2 items", "drop the +", "such as net.act.name",
       "'net.x'"});
  check_refused([&] { at("", {"l=1,2"}); }, {"--multirun", "[a,b]"});
}

TEST_CASE_FIXTURE(Project, "a declared key counts as present") {
  declared = {{"optim.lr", "", "0.5", ""}, {"optim.betas", "", "[0.9, 0.95]", ""}};
  CHECK(at("optim", {"optim.lr=1"}) == "{lr: 1}");
  CHECK(at("optim", {"optim={lr:1}", "+optim.lr=2"}) == "{lr: 2}");
  CHECK(at("optim", {"optim.betas.1=0.99"}) == "{betas: [0.9, 0.99]}");
  CHECK(at("l", {"l=${optim.lr}"}) == "0.5");
  check_refused(
      [&] {
        at("", {"optim.rl=1", "optim={x:1}", "learning_rate=1"});
      },
      {"did you mean 'optim.lr'?", "'optim.x'", "use 'optim.lr'"});
  check_refused([&] { at("", {"~optim.lr", "optim.lr=1"}); }, {"deleted by"});
}

TEST_CASE_FIXTURE(Project, "a user's file extends the shipped configs and groups") {
  write("mine/net/own.yaml", "defaults: [big]\nown: true");
  CHECK(mine("defaults: [main, {override net: own}]\nl: []").text() ==
        "{net: {act: {name: relu}, width: 2, drop: 0, own: true}, l: []}");
  write("mine/bare.yaml", "defaults: [bare]\nmore: 2");
  CHECK(mine("defaults: [bare]").text() == "{seed: 1, more: 2}");
  write("above.yaml", "defaults: [{log: csv}]");
  CHECK(mine("defaults: [../above]", {"log=board"}).text() == "{log: {board: 1}}");
  write("run/config.yaml", "seed: 3");
  CHECK(resolved({conf("run")}).text() == "{seed: 3}");
}

TEST_CASE_FIXTURE(Project, "defaults lists follow Hydra's rules") {
  CHECK(mine("defaults: [_self_, bare]\nseed: 2").text() == "{seed: 1}");
  CHECK(mine("defaults: [bare]\nseed: ???").text() == "{seed: 1}");
  CHECK(mine("defaults: [{optional log: none}, {log@_here_: csv}, log/csv@a.b]").text() ==
        "{csv: 1, a: {b: {csv: 1}}}");
  write("mine/note/board.yaml", "n: 1");
  CHECK(mine("defaults: [{note: '${log}'}, {log: csv}]", {"log=board"}).text() ==
        "{note: {n: 1}, log: {board: 1}}");
  check_refused([&] { mine("defaults:\n- log: ???"); }, {"job.yaml:2", "log=NAME", "board, csv"});
  check_refused([&] { mine("defaults: [{override log: csv}]"); }, {"no earlier defaults list"});
  check_refused([&] { mine("", {"note=board"}); }, {"+note=board"});
  check_refused([&] { mine("defaults: [job]"); }, {"includes itself"});
  check_refused([&] { mine("defaults: [main]\nl: {a: 1}"); }, {"job.yaml:2", "main.yaml:3"});
}

TEST_CASE_FIXTURE(Project, "files that multiply meet a limit") {
  for (int i = 0; i < 30; ++i) {
    write(fmt::format("mine/f{}.yaml", i), fmt::format("defaults: [f{0}, f{0}]", i + 1));
  }
  write("mine/f30.yaml", "");
  check_refused([&] { mine("defaults: [f0]"); }, {"1000 files"});
  check_refused([&] { mine(std::string(2 << 20, '#')); }, {"job.yaml", "1 MiB"});
}

TEST_CASE_FIXTURE(Project, "a file reads the same however it was saved") {
  for (const char* text : {"\xEF\xBB\xBF# @package p\r\na: |\r\n  x\r\nb: 1\r\n",
                           "# @package p\ra: |\r  x\rb: 1\r", "# @package p\nb: 1\na: |\n  x"}) {
    CHECK(mine(text) == yaml("p: {a: \"x\\n\", b: 1}"));
  }
  check_refused([&] { mine(std::string_view("\xFF\xFEz\0:\0", 6)); }, {"job.yaml", "UTF-8"});
}

TEST_CASE_FIXTURE(Project, "a user's variables are left out of the settings") {
  declared = {{"optim.lr", "", "0.5", ""}, {"optim.min", "", "0", ""}};
  write("job.yaml",
        "vars: {any: 1}\nrate: ???\nsizes: [1, 2]\nown: {used: 1, typo: 2}\n"
        "optim: {lr: '${rate}', min: '${sizes[0]}${oc.select:own.used}'}");
  Problems problems;
  CHECK(compose({conf("job.yaml"), "rate=1", "optim.lr=3"}).settings(problems).text() ==
        R"({own: {typo: 2}, optim: {lr: 3, min: "11"}})");
  problems.raise();
  compose({conf("job.yaml")}).settings(problems);
  check_refused([&] { problems.raise(); }, {"job.yaml:2", "add rate=..."});
}

}  // namespace
}  // namespace trainer::config
