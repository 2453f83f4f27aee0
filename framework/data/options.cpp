#include "framework/data/options.h"

#include "framework/config/scalar.h"

namespace trainer::data {

void FieldOptions::declare(config::Section section) {
  section.add("text", text, "The column that holds a record's text");
  section.add("prompt", prompt, "The column that holds a record's prompt");
  section.add("completion", completion, "The column that holds a record's completion");
  section.add("messages", messages, "The column that holds a record's conversation");
  section.add("chosen", chosen, "The column that holds a preference pair's better answer");
  section.add("rejected", rejected, "The column that holds a preference pair's worse answer");
}

std::vector<FieldOptions::Choice> FieldOptions::choices() const {
  if (chosen || rejected || (are_preferences && prompt)) {
    std::vector<Choice> sides{{"chosen", chosen.value_or("chosen")},
                              {"rejected", rejected.value_or("rejected")}};
    if (text || messages || completion || sides[0].column == sides[1].column)
      reject(
          "data.fields: a preference pair is two columns, chosen and rejected, and a prompt; set "
          "only those");
    if (prompt) sides.push_back({"prompt", *prompt});
    return sides;
  }
  if ((text && messages) || ((text || messages) && (prompt || completion))) {
    reject(
        "data.fields: a record is a text, a conversation, or a prompt with a completion; set only "
        "text, only messages, or prompt and completion");
  }
  if (text) return {{"text", *text}};
  if (messages) return {{"messages", *messages}};
  if (!prompt && !completion) return {};
  std::vector<Choice> pair{{"prompt", prompt.value_or("prompt")},
                           {"completion", completion.value_or("completion")}};
  if (pair[0].column == pair[1].column) {
    reject("data.fields: the prompt and the completion are both the column '{}'; name two columns",
           pair[0].column);
  }
  return pair;
}

std::vector<std::string> FieldOptions::text_columns() const {
  std::vector<std::string> columns;
  for (const Choice& choice : choices()) columns.push_back(choice.column);
  if (columns.empty())
    return {"text", "prompt", "completion", "messages", "conversations", "instruction", "chosen"};
  return columns;
}

std::optional<int64_t> Options::cache_limit_bytes() const {
  if (!cache_limit) return std::nullopt;
  if (const std::optional<int64_t> bytes = config::parse_size(*cache_limit)) return bytes;
  reject(
      "data.cache_limit: '{}' is not a size from 1B to 1024TiB; write a number and its unit, as in "
      "50GiB, or null for no limit",
      *cache_limit);
}

void Options::declare(config::Section section) {
  section.add("path", path,
              "Training data: a file, a folder, a glob, "
              "hf://datasets/OWNER/NAME[@REVISION][/GLOB], or a list of those");
  section
      .add("weights", weights,
           "Mixes the entries of data.path: one number for each, its share of the samples")
      .at_least(0);
  section.add("val_path", val_path, "Validation data, named in the same ways");
  section
      .add("val_fraction", val_fraction,
           "Share of the tokens cut from the end of data.path for validation, if there is no "
           "data.val_path")
      .at_least(0)
      .below(1);
  section.choice("format", format, {"auto", "text", "bin", "jsonl"},
                 "How to read the files; auto knows records (JSON Lines, JSON, Parquet, Arrow, "
                 "CSV) and takes *.bin as "
                 "tokens and the rest as text; jsonl is records in any of those formats");
  fields.declare(section.section("fields"));
  section.add(
      "tokenizer", tokenizer,
      "For text: auto (the model's), bytes, chars, a hub id, or the path of a tokenizer.json");
  section
      .add(
          "seq_len", seq_len,
          "Tokens in one sample, or the most in a record. auto is the longest record, or for other "
          "text the model's context length up to 1,024")
      .automatic()
      .at_least(1)
      .at_most(1 << 30);
  section
      .add(
          "document_mask", document_mask,
          "In text that is cut into samples, each document restarts its positions and attends only "
          "to itself; auto is true except for token files")
      .automatic();
  section
      .add("chat_template", chat_template,
           "The Jinja file that renders conversations; auto is the tokenizer's template")
      .path_unless({"auto"});
  section
      .add(
          "chat_date", chat_date,
          "The date that a chat template prints, as YYYY-MM-DD; auto is the day that the run began")
      .automatic();
  section.choice("train_on", train_on, {"assistant", "last_assistant", "all"},
                 "The turns of a conversation that are in the loss");
  section.add("shuffle", shuffle, "Visit the samples in a new order each epoch");
  section.add("cache_dir", cache_dir,
              "Where the tokens of text are kept; by default, trainer/ in XDG_CACHE_HOME or "
              "~/.cache");
  section.add("cache_limit", cache_limit,
              "The size above which the token cache drops the entries that were used longest ago; "
              "null for no limit");
}

}  // namespace trainer::data
