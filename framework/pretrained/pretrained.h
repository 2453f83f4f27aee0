#pragma once

#include "framework/base/console.h"
#include "framework/comm/world.h"
#include "framework/hub/hub.h"
#include "framework/recipe/recipe.h"
#include "framework/weights/peft_adapter.h"
#include "framework/weights/source.h"

namespace trainer {

/// Spelled as the value of any key that is a path.
std::string as_path(const std::string& typed);

/// Makes a name an absolute path, unless it is a hub id. A name that could be either is what it was
/// `before`, in a resumed config, and otherwise a path if rank 0 finds it there.
std::string settle_name(const comm::World& world, const std::string& typed,
                        const config::Node* before);

/// Logs downloads, and ends them on a stop request.
hub::HubObserver observer_for(Console& console);

/// A Transformers model in a folder or on the hub. Rank 0 alone fetches and reads its texts, and
/// every call that may need the hub is collective: not `folder`, `has_adapter` or those that open.
class Pretrained {
 public:
  /// `name` is settled.
  Pretrained(const comm::World& world, Console& console, const std::string& name);

  const std::filesystem::path& folder() const { return folder_; }
  std::string read_config() const;
  std::optional<std::string> read(const std::string& name);
  /// The names, from the model's folder, of the chat templates beside its default one.
  std::vector<std::string> list_chat_templates();
  /// Empty unless it is a hub model.
  std::string commit() const;
  /// With those of any adapter that lies beside them.
  void fetch_weights();
  bool has_adapter() const;
  /// Whether the name was that of an adapter alone. `folder` is then its base model's.
  bool is_adapter() const { return !adapter_folder_.empty(); }
  const std::filesystem::path& adapter_folder() const {
    return is_adapter() ? adapter_folder_ : folder_;
  }
  /// Under the recipe's names, with any adapter merged in. Where config.json ties the embedding and
  /// the head, it has both names, whichever is stored.
  std::unique_ptr<weights::Source> open_stored_weights(const Architecture& recipe,
                                                       nn::Model& model) const;
  /// The same, less the head if `model` ties it.
  std::unique_ptr<weights::Source> open_weights(const Architecture& recipe, nn::Model& model) const;
  /// Transformers unties an embedding and a head that are stored with different values, whatever
  /// config.json says. False if the weights have not been fetched.
  bool stores_untied_head(const Architecture& recipe) const;

  weights::PeftAdapter open_adapter(const Architecture& recipe) const;

  bool config_ties_embeddings = false;
  /// If not, the weights are opened with the adapter's factors beside them.
  bool merges_adapter = true;

 private:
  std::string find(const std::string& name);
  /// If `folder_` is an adapter's, moves on to its base model.
  void follow_adapter();
  /// As World::ask_root, for work that a stop request interrupts.
  std::string ask_root(const std::function<std::string()>& work) const;

  const comm::World& world_;
  Console& console_;
  std::unique_ptr<hub::HubRepository> hub_;  // on rank 0
  std::filesystem::path folder_, adapter_folder_;
};

/// Reads the files of a local folder on rank 0, as Pretrained::read does.
ReadFile folder_reader(const comm::World& world, const std::filesystem::path& folder);

}  // namespace trainer
