#include <catch2/catch.hpp>

#include <cstdlib>
#include <map>

#include "tests/scratch_folder.h"
#include "tuner/workload/model.h"

namespace attune {
namespace {

using Catch::Contains;

// A home folder with no other place set for the Hugging Face cache.
class Home : public ScratchFolder {
 public:
  Home() {
    for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "HOME"}) {
      const char* value = std::getenv(name);
      saved_[name] = value != nullptr ? std::optional<std::string>(value) : std::nullopt;
      unsetenv(name);
    }
    setenv("HOME", path().c_str(), 1);
  }

  ~Home() {
    for (const auto& [name, value] : saved_)
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

  void put(const std::string& name, std::string_view text) const {
    std::filesystem::create_directories((path() / name).parent_path());
    write(name, text);
  }

  void put_config(const std::string& folder, int heads) const {
    put(folder + "/config.json", R"({"head_dim": 64, "num_attention_heads": )" + std::to_string(heads) + "}");
  }

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

int heads_of(const std::filesystem::path& model) { return read_model(model, {}).layers.at(0).heads_q; }

TEST_CASE_METHOD(Home, "a model's name gives the config of its main branch in the Hugging Face cache") {
  const auto [variable, cache] =
      GENERATE(table<std::string, std::string>({{"HF_HUB_CACHE", ""},
                                                {"HF_HOME", "hub/"},
                                                {"XDG_CACHE_HOME", "huggingface/hub/"},
                                                {"HOME", ".cache/huggingface/hub/"}}));
  setenv(variable.c_str(), path().c_str(), 1);
  const std::string repository = cache + "models--Maker--Tiny-0.5B";
  put_config(repository + "/snapshots/aaa", 2);
  put_config(repository + "/snapshots/bbb", 4);
  put(repository + "/refs/main", "bbb");
  CHECK(heads_of("Maker/Tiny-0.5B") == 4);
  CHECK(heads_of(path() / repository) == 4);
}

TEST_CASE_METHOD(Home, "without a main branch, only a lone revision in the cache is taken") {
  put_config(".cache/huggingface/hub/models--tiny/snapshots/aaa", 2);
  CHECK(heads_of("tiny") == 2);
  put_config(".cache/huggingface/hub/models--tiny/snapshots/bbb", 4);
  CHECK_THROWS_WITH(heads_of("tiny"), Contains("several revisions"));
}

TEST_CASE_METHOD(Home, "a model that is not in the cache is refused with the command that fetches it") {
  CHECK_THROWS_WITH(heads_of("Maker/Tiny"), Contains("hf download Maker/Tiny config.json"));
  CHECK_THROWS_WITH(heads_of("Maker/config.json"), Contains("No such file"));
}

}  // namespace
}  // namespace attune
