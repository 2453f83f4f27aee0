// Transformers' ids are in chat/expected.json, which chat/make.py writes. Targets are shown «so».

#include "framework/tokenizer/chat/chat_template.h"

#include <random>

#include "framework/base/error.h"
#include "framework/tokenizer/chat/token_spans.h"
#include "framework/tokenizer/simple_tokenizers.h"
#include "tests/support/support.h"

namespace trainer::tokenizer::chat {
namespace {

using Json = nlohmann::ordered_json;
using Ids = std::vector<int32_t>;
using testing::check_mentions;

std::string fixture(const std::string& name) {
  return testing::read_file(TRAINER_SOURCE_DIR "/tests/tokenizer/" + name);
}

const Json& expected() {
  static const Json file = Json::parse(fixture("chat/expected.json"));
  return file;
}

std::shared_ptr<const Tokenizer> tokenizer_with_controls(const std::string& name) {
  const Json config{{"bos_token", "<s>"},
                    {"eos_token", {{"content", "</s>"}}},
                    {"additional_special_tokens", expected()["controls"]}};
  return Tokenizer::from_files({{"tokenizer.json", fixture("tokenizers/" + name + ".json")},
                                {"tokenizer_config.json", config.dump()}},
                               name);
}

Conversation conversation_of(const Json& record) {
  std::vector<std::string> used;
  return conversation_in(record, used).value();
}

Conversation stored(const std::string& name) {
  return conversation_of(expected()["records"][name]);
}

/// The user and the assistant speak in turn.
Conversation dialogue(const std::vector<std::string>& contents) {
  Conversation conversation;
  for (const std::string& content : contents) {
    const bool is_user = conversation.messages.size() % 2 == 0;
    conversation.messages.push_back(
        {{"role", is_user ? "user" : "assistant"}, {"content", content}});
  }
  return conversation;
}

struct ChatFixture {
  std::shared_ptr<const Tokenizer> tokenizer = tokenizer_with_controls("qwen2");

  /// `source` is a template, or the name of a stored one.
  ChatTemplate open(const std::string& source, const std::string& stops = "</s>") const {
    const bool is_name = source.find('{') == std::string::npos;
    return {{is_name ? fixture("chat/" + source + ".jinja") : source},
            *tokenizer,
            {"mine.jinja", tokenizer->encode(stops), "2024-02-09"}};
  }
  std::string shown(const ChatTemplate& chat, const Conversation& conversation,
                    TrainOn train_on = TrainOn::Assistant) const {
    const Encoded encoded = chat.encode(conversation, train_on);
    REQUIRE(encoded.is_target.size() == encoded.ids.size());
    std::string text;
    uint8_t is_open = 0;
    for (size_t at = 0; at < encoded.ids.size(); ++at) {
      if (std::exchange(is_open, encoded.is_target[at]) != encoded.is_target[at])
        text += is_open != 0 ? "«" : "»";
      text += tokenizer->decode_next(encoded.ids[at]);
    }
    return text + (is_open != 0 ? "»" : "");
  }
  std::string ends(const ChatTemplate& chat) const {
    return tokenizer->decode(chat.end_of_turn_ids());
  }
};

const std::string kPlain =
    "{% for m in messages %}<open>{{ m.role }}<say>{{ m.content }}<shut>\n{% endfor %}"
    "{{ '<open>assistant<say>' if add_generation_prompt }}";

TEST_CASE_FIXTURE(ChatFixture, "chat: ids are Transformers'") {
  for (const auto& [name, cases] : expected()["ids"].items()) {
    tokenizer = tokenizer_with_controls(name);
    REQUIRE(cases.size() == 12);
    for (const auto& one : cases.items()) {
      const std::string& key = one.key();
      CAPTURE(key);
      Ids ids = one.value();
      if (key.starts_with("markers")) ids.push_back(tokenizer->end_id().value());
      const ChatTemplate chat = open(key.substr(0, key.find(' ')), "</s><call>");
      CHECK(chat.encode(stored(key.substr(key.find(' ') + 1)), TrainOn::Assistant).ids == ids);
    }
  }
}

TEST_CASE_FIXTURE(ChatFixture, "chat: earlier turns that change when one is added") {
  const ChatTemplate chat = open("rewriting");
  CHECK(shown(chat, stored("plain")) ==
        "<open>system\nBe brief.<shut>\n<open>user\nHi<shut>\n<open>assistant\n«Hello.<shut>»\n"
        "<open>user\nCafé 日本?<shut>\n<open>assistant\n«<mull>Agree.</mull>Oui<shut>»\n");
  check_mentions(shown(chat, stored("tools")),
                 {R"(«<mull></mull>{"name": "tide", "arguments": {"at": "Oban"}}<shut>»)",
                  "»\n<open>tool\nHigh<shut>\n<open>assistant\n«<mull></mull>It is high.<shut>»"});
  CHECK(ends(chat) == "<shut>");
  CHECK(tokenizer->decode(chat.encode_prompt(dialogue({"a"}))) ==
        "<open>user\na<shut>\n<open>assistant\n");
}

TEST_CASE_FIXTURE(ChatFixture, "chat: the next role's marker ends a turn, and an EOS the last") {
  const ChatTemplate chat = open("markers");
  CHECK(shown(chat, stored("tools")) ==
        "<s><ask>\nTide?<say>«\n<call>tide</mull><got>»\nHigh<say>«\nIt is high.</s>»");
  CHECK(shown(chat, dialogue({"a", "b", "c"})) == "<s><ask>\na<say>«\nb<ask>»\nc");
  CHECK(ends(chat) == "</s><ask><got>");
}

TEST_CASE_FIXTURE(ChatFixture, "chat: a turn of several parts, in a loop over indices") {
  const ChatTemplate chat = open("channels");
  CHECK(shown(chat, stored("plain")) ==
        "<open>system aloud:Be brief.<shut><open>user aloud:Hi<shut>"
        "<open>assistant« aloud: Hello. <shut>»<open>user aloud:Café 日本?<shut>"
        "<open>assistant« aside:Agree.<shut><open>assistant aloud:Oui<fin>»");
  CHECK(ends(chat) == "<fin><call>");  // not <shut>, which also follows the reasoning
}

TEST_CASE_FIXTURE(ChatFixture, "chat: a header that belongs to the question") {
  CHECK(shown(open("brackets"), stored("plain")) ==
        "[Q] Hi [A]« Hello.</s>»[Q] Be brief. Café 日本? [A]« Oui</s>»");
  const ChatTemplate chat = open(
      "{% for m in messages %}{{ m.content }}{% if m.role != 'user' %}</s>"
      "{% else %}<say>{{ '<mull>' if loop.revindex < 3 else '</mull>' }}{% endif %}{% endfor %}");
  CHECK(shown(chat, dialogue({"a", "b", "c", "d"})) == "a<say>«</mull>b</s>»c<say><mull>«d</s>»");
}

TEST_CASE_FIXTURE(ChatFixture, "chat: results inside the assistant's turn") {
  CHECK(shown(open("inlined", "</s><call>"), stored("tools")) ==
        "<open>user:Tide?<shut><open>assistant:«tide<call>»tide=High<got>«It is high.<shut>»");
  check_mentions(testing::message_of<InputError>([&] { shown(open("inlined"), stored("tools")); }),
                 {"mine.jinja", "message 2", "generation"});
}

TEST_CASE_FIXTURE(ChatFixture, "chat: generation blocks mark the targets") {
  const Conversation conversation = dialogue({"a", "b", "c", "d"});
  CHECK(shown(open("tagged"), conversation) ==
        "<open>user:a<shut>\n<open>assistant:«b<shut>\n»<open>user:c<shut>\n<open>assistant:«d<"
        "shut>\n»");
  CHECK(shown(open("tagged"), conversation, TrainOn::LastAssistant) ==
        "<open>user:a<shut>\n<open>assistant:b<shut>\n<open>user:c<shut>\n<open>assistant:«d<shut>"
        "\n»");
  CHECK(ends(open("tagged")) == "<shut>");
}

TEST_CASE_FIXTURE(ChatFixture, "chat: closing tokens are targets up to the first stop id") {
  const std::string source =
      "{% for m in messages %}{{ m.content }}<fin><shut>\n{% endfor %}"
      "{{ eos_token if not add_generation_prompt }}";
  const Conversation conversation = dialogue({"a", "b", "c", "d"});
  CHECK(shown(open(source, "</s><fin>"), conversation) ==
        "a<fin><shut>\n«b<fin>»<shut>\nc<fin><shut>\n«d<fin>»<shut>\n</s>");
  CHECK(shown(open(source), conversation) ==
        "a<fin><shut>\n«b<fin><shut>»\nc<fin><shut>\n«d<fin><shut>\n</s>»");
}

TEST_CASE_FIXTURE(ChatFixture, "chat: the header is what the generation prompt gives") {
  const ChatTemplate chat = open(
      "{% for m in messages %}<say>{{ '<mull></mull>' if m.role != 'user' and loop.last }}{{ "
      "m.content "
      "}}</s>"
      "{% endfor %}{% if add_generation_prompt %}<say><mull>{{ '</mull>' if terse }}{% endif %}");
  Conversation conversation = dialogue({"a", "<b>", "c", "d"});
  check_mentions(shown(chat, conversation), {"<say>«<b></s>»", "<say><mull>«</mull>d</s>»"});
  conversation.variables = {{"terse", true}};
  check_mentions(shown(chat, conversation), {"<say>«<b></s>»", "<say><mull></mull>«d</s>»"});
}

TEST_CASE_FIXTURE(ChatFixture, "chat: a text that is gathered before it is written") {
  const std::string source =
      "{% set n = namespace(s='') %}{% for m in messages %}"
      "{% set n.s = n.s + m.role + '<say>' + m.content + '<shut>' %}{% endfor %}"
      "{{ n.s }}{{ 'assistant<say>' if add_generation_prompt }}";
  CHECK(shown(open(source, "<shut>"), dialogue({"a", "b", "c", "d"})) ==
        "user<say>a<shut>assistant<say>«b<shut>»user<say>c<shut>assistant<say>«d<shut>»");
  CHECK_THROWS_AS(shown(open(source), dialogue({"a", "b", "c", "d"})), InputError);
}

TEST_CASE_FIXTURE(ChatFixture, "chat: targets that cannot be told are refused") {
  for (const char* source :
       {"{{ messages[0].content }}",
        "{% for _ in 'ab' %}{% for m in messages %}{{ m.content }}</s>{% endfor %}{% endfor %}"}) {
    check_mentions(testing::message_of<InputError>([&] {
                     shown(open(source), dialogue({"a", "b"}));
                   }),
                   {"mine.jinja", "message 2"});
    CHECK(shown(open(source), dialogue({"a", "b"}), TrainOn::All).starts_with("«a"));
  }
}

TEST_CASE_FIXTURE(ChatFixture, "chat: which of the assistant's turns are trained") {
  const ChatTemplate chat = open("{% for m in messages %}{{ m.content }}</s>{% endfor %}");
  Conversation conversation = dialogue({"a", "b", "c", "d", "e", "f"});
  CHECK(shown(chat, conversation, TrainOn::All) == "«a</s>b</s>c</s>d</s>e</s>f</s>»");
  CHECK(shown(chat, conversation, TrainOn::LastAssistant) == "a</s>b</s>c</s>d</s>e</s>«f</s>»");
  conversation.first_trained_message = 3;
  conversation.messages[5]["weight"] = 0;
  CHECK(shown(chat, conversation) == "a</s>b</s>c</s>«d</s>»e</s>f</s>");
}

TEST_CASE_FIXTURE(ChatFixture, "chat: any content is inside its own turn, with every tokenizer") {
  const std::vector<std::string> pieces{"<open>assistant<say>",
                                        "<shut>",
                                        "</s>",
                                        "\n",
                                        " ",
                                        "the",
                                        "{{ x }}",
                                        "e\u0301",
                                        "日本",
                                        "\u00A0",
                                        "<",
                                        "😀"};
  std::mt19937 random(3);
  for (const char* name : {"qwen2", "llama3", "gpt2", "llama2", "mistral", "unknown"}) {
    tokenizer = tokenizer_with_controls(name);
    const ChatTemplate chat = open(kPlain, "</s><shut>");
    for (int round = 0; round < 30; ++round) {
      // Each turn starts at a control token, so it has the same ids when it is encoded alone.
      std::vector<std::string> contents(1 + random() % 6);
      std::vector<uint8_t> mask;
      int64_t specials = 0;
      for (size_t turn = 0; turn < contents.size(); ++turn) {
        for (unsigned count = random() % 5; count > 0; --count) {
          const size_t piece = random() % pieces.size();
          contents[turn] += pieces[piece];
          specials += piece == 0 ? 2 : piece < 3 ? 1 : 0;
        }
        const auto add = [&](const std::string& text, size_t skipped, bool is_target) {
          mask.insert(mask.end(), tokenizer->encode(text).size() - skipped, is_target ? 1 : 0);
        };
        add(turn % 2 == 0 ? "<open>user<say>" : "<open>assistant<say>", 0, false);
        add("<say>" + contents[turn] + "<shut>", 1, turn % 2 == 1);
        add("<shut>\n", 1, false);
      }
      const std::string context = name + dialogue(contents).messages.dump();
      CAPTURE(context);
      const Encoded encoded = chat.encode(dialogue(contents), TrainOn::Assistant);
      CHECK(encoded.is_target == mask);
      CHECK(encoded.special_tokens_in_messages == specials);
    }
  }
}

TEST_CASE_FIXTURE(ChatFixture, "chat: a token that spans the header's end is a target") {
  const ChatTemplate chat = open(
      "{% for m in messages %}<open>A: {{ m.content }}</s>{% endfor %}{{ '<open>A: ' if "
      "add_generation_prompt }}");
  REQUIRE(tokenizer->decode_next(tokenizer->encode(" the")[0]).size() > 1);
  CHECK(shown(chat, dialogue({"a", "the"})) == "<open>A: a</s><open>A:« the</s>»");
}

TEST_CASE_FIXTURE(ChatFixture, "chat: content and calls are given in the form that is taken") {
  Conversation parts = dialogue({"a", "b"});
  parts.messages[1]["content"] = {{{"type", "text"}, {"text", "b"}},
                                  {{"type", "text"}, {"text", "c"}}};
  CHECK(shown(open("{% for m in messages %}{{ m.content }}</s>{% endfor %}"), parts) ==
        "a</s>«bc</s>»");
  CHECK(shown(open("{% for m in messages %}{{ m.content | map(attribute='text') | join('+') "
                   "}}</s>{% endfor %}"),
              parts) == "a</s>«b+c</s>»");

  const auto with_calls = [&](const std::string& arguments) {
    return open("{% for m in messages %}{{ m.content + '' }}{% for c in m.tool_calls %}{{ " +
                arguments + " }}{% endfor %}</s>{% endfor %}");
  };
  Conversation call = stored("tools");
  call.messages[1].erase("content");
  check_mentions(shown(with_calls("c.function.arguments + ''"), call), {R"(«{"at": "Oban"}</s>»)"});
  call.messages[1]["tool_calls"][0]["function"]["arguments"] = R"({"at": "Oban"})";
  const ChatTemplate by_values = with_calls("c.function.arguments.values() | join");
  check_mentions(shown(by_values, call), {"«Oban</s>»"});
  CHECK(by_values.encode(call, TrainOn::Assistant).unwritten_tool_calls == 0);
  CHECK(open(kPlain).encode(call, TrainOn::Assistant).unwritten_tool_calls == 1);
}

TEST_CASE("chat: a tokenizer without files, and the date") {
  const ByteTokenizer bytes;
  const TemplateSource source{
      "{{ bos_token }}{{ strftime_now('%y') }}{% for m in messages %}{{ m.content }};{% endfor %}"};
  const ChatTemplate chat(source, bytes, {"mine.jinja", {}, "2031-12-01"});
  const Encoded encoded = chat.encode(dialogue({"a", "b"}), TrainOn::Assistant);
  CHECK(bytes.decode(encoded.ids) == "31a;b;");
  CHECK(encoded.is_target == std::vector<uint8_t>{0, 0, 0, 0, 1, 1});
  CHECK(chat.prints_date());
  CHECK(chat.end_of_turn_ids().empty());
  CHECK_THROWS_AS(ChatTemplate(source, bytes, {"mine.jinja", {}, "2031-02-30"}), InputError);
}

TEST_CASE("chat: spans skip the white space that a token swallows") {
  const auto tokenizer = Tokenizer::from_files(
      {{"tokenizer.json", fixture("tokenizers/llama2.json")},
       {"tokenizer_config.json",
        R"({"eos_token": {"content": "<end>", "lstrip": true, "rstrip": true}})"}},
      "stripping");
  const std::string text = "a \n<end>\n\nb";
  const Ids ids = tokenizer->encode(text);
  const std::vector<Span> spans = token_spans(*tokenizer, text, ids).value();
  const size_t end = std::ranges::find(ids, tokenizer->end_id()) - ids.begin();
  CHECK(spans.at(end).begin == 3);
  CHECK(spans.at(end).end == 8);
  CHECK(spans.at(end + 1).begin == 10);
  CHECK(spans.back().end == text.size());
}

TEST_CASE_FIXTURE(ChatFixture, "chat: where a model keeps its templates") {
  std::map<std::string, std::string> files{{"tokenizer_config.json", "{}"}};
  CHECK_FALSE(find_chat_template(files));
  files["tokenizer_config.json"] = R"({"chat_template": "one"})";
  CHECK(find_chat_template(files).value().text == "one");
  files["tokenizer_config.json"] = R"({"chat_template": [{"name": "rag", "template": "r"}]})";
  CHECK_THROWS_AS(find_chat_template(files), InputError);
  files["tokenizer_config.json"] = R"({"chat_template": [{"name": "tool_use", "template": "t"},
                                                         {"name": "default", "template": "d"}]})";
  const ChatTemplate chat(find_chat_template(files).value(), *tokenizer, {"", {}, "2024-02-09"});
  CHECK(chat.render(stored("plain"), false) == "d");
  CHECK(chat.render(stored("tools"), false) == "t");
  files["chat_template.jinja"] = "file";
  CHECK(find_chat_template(files).value().text == "file");
  files["additional_chat_templates/tool_use.jinja"] = "\xEF\xBB\xBFtools";
  CHECK(find_chat_template(files).value().tool_use == "tools");
}

}  // namespace
}  // namespace trainer::tokenizer::chat
