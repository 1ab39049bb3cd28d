#include "cli/help_examples.h"

#include <fmt/core.h>

#include <array>

namespace plimsoll {
namespace {

struct Example {
  std::string_view command;
  std::string_view purpose;
  std::string_view line;
};

constexpr auto kExamples = std::to_array<Example>({
    {"serve", "One model within a limit; its status page is at http://127.0.0.1:8000/",
     "plimsoll serve Qwen/Qwen2.5-7B-Instruct --memory-limit 17GiB"},
    {"serve", "Several behind one port, which take turns if they do not fit together",
     "plimsoll serve Qwen/Qwen3-8B Qwen/Qwen2.5-7B-Instruct --max-model-len 8K"},
    {"serve", "Give all memory back after five idle minutes",
     "plimsoll serve Qwen/Qwen3-8B --sleep-after 300"},
    {"serve", "For other machines, behind a key",
     "plimsoll serve Qwen/Qwen3-8B --host 0.0.0.0 --port 8080 --api-key YOUR_KEY"},
    {"serve", "Image pipelines, in Triton's place",
     "plimsoll serve --model-repository models --memory-limit 1GiB"},
    {"run", "Chat", "plimsoll run HuggingFaceTB/SmolLM2-135M-Instruct"},
    {"run", "With a model that Ollama has pulled", "plimsoll run ollama:llama3.2:1b"},
    {"run", "One answer, the same each time",
     "plimsoll run Qwen/Qwen3-0.6B 'What is a load line?' --temperature 0"},
    {"run", "Ask about a picture",
     "plimsoll run HuggingFaceTB/SmolVLM-256M-Instruct 'What is this?' --image photo.jpg"},
    {"plan", "Does it fit on this machine?", "plimsoll plan Qwen/Qwen3.5-9B"},
    {"plan", "On a card that need not be here",
     "plimsoll plan Qwen/Qwen2.5-7B-Instruct --gpu H100 --memory-limit 17GiB"},
    {"plan", "The best way to use four GPUs, for a script",
     "plimsoll plan Qwen/Qwen3-30B-A3B --gpu A100 --gpus 4 --json"},
    {"bench", "One stream, prefill and a batch", "plimsoll bench Qwen/Qwen3-0.6B"},
    {"bench", "Your own workloads, at 4 bits",
     "plimsoll bench Qwen/Qwen3-8B --quantization int4 --workloads 1x8/128,64x1024/256"},
    {"ps", "Once", "plimsoll ps"},
    {"ps", "Follow each engine's memory", "plimsoll ps --watch"},
    {"ps", "Record a line of JSON every ten seconds",
     "plimsoll ps --watch --interval 10 --json > memory.jsonl"},
    {"stop", "Your only server", "plimsoll stop"},
    {"stop", "The one on a port", "plimsoll stop 8000"},
    {"stop", "All of them, waiting two minutes at most", "plimsoll stop --all --timeout 120"},
    {"completion", "In ~/.bashrc", "source <(plimsoll completion bash)"},
    {"completion", "In ~/.zshrc, after compinit", "source <(plimsoll completion zsh)"},
    {"completion", "Once, for fish",
     "plimsoll completion fish > ~/.config/fish/completions/plimsoll.fish"},
});

}  // namespace

std::string examples_of(std::string_view command) {
  std::string text = "\nExamples:\n";
  for (const Example& example : kExamples) {
    if (example.command != command) continue;
    text += fmt::format("  # {}\n  {}\n", example.purpose, example.line);
  }
  return text;
}

}  // namespace plimsoll
