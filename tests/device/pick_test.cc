#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "device/rig.h"
#include "device/sampling_math.h"

namespace plimsoll {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

using Logits = std::vector<float>;

struct Row {
  Logits logits;
  Pick pick;
  std::vector<LogitEdit> edits;
  std::vector<uint32_t> mask;
};

std::vector<uint32_t> mask_of(int vocabulary, const std::vector<TokenId>& allowed) {
  std::vector<uint32_t> mask(mask_words(vocabulary));
  for (const TokenId token : allowed) mask[token / 32] |= 1U << (token % 32);
  return mask;
}

// One step, whose picks go in slices.
std::vector<PickResult> run_picks(Rig& rig, const std::vector<Row>& rows) {
  const Rig::Scope scope(rig);
  std::vector<Pick> picks;
  std::vector<LogitEdit> edits;
  std::vector<uint32_t> masks;
  Logits logits;
  for (const Row& row : rows) {
    Pick& pick = picks.emplace_back(row.pick);
    pick.first_edit = static_cast<int32_t>(edits.size());
    pick.edit_count = static_cast<int32_t>(row.edits.size());
    edits.insert(edits.end(), row.edits.begin(), row.edits.end());
    if (!row.mask.empty()) pick.first_mask_word = static_cast<int32_t>(masks.size());
    masks.insert(masks.end(), row.mask.begin(), row.mask.end());
    logits.insert(logits.end(), row.logits.begin(), row.logits.end());
  }
  Batch batch = picks_batch(picks);
  batch.edits = edits;
  batch.masks = masks;

  const auto count = static_cast<int>(rows.size());
  const size_t vocabulary = rows[0].logits.size();
  const int slice_rows = std::min(rig.sizing().traits().largest_logit_rows, 29);
  std::vector<std::pair<PickOp, std::byte*>> calls;
  for (int first = 0; first < count; first += slice_rows) {
    const int slice = std::min(slice_rows, count - first);
    const auto values =
        std::span<const float>(logits).subspan(first * vocabulary, slice * vocabulary);
    const PickOp op{rig.upload(values), static_cast<int>(vocabulary), first, slice};
    calls.emplace_back(op, rig.workspace(op));
  }
  return rig.step(batch, [&] {
    for (const auto& [op, workspace] : calls) rig.stream().run(op, workspace);
  });
}

std::vector<TokenId> picked_tokens(Rig& rig, const std::vector<Row>& rows) {
  std::vector<TokenId> tokens;
  for (const PickResult& result : run_picks(rig, rows)) tokens.push_back(result.token);
  return tokens;
}

// Every token that 200 seeds draw.
std::set<TokenId> drawn_tokens(Rig& rig, const Logits& logits, const Pick& pick) {
  std::vector<Row> rows(200, {logits, pick});
  for (size_t i = 0; i < rows.size(); ++i) rows[i].pick.seed = i;
  const std::vector<TokenId> tokens = picked_tokens(rig, rows);
  return {tokens.begin(), tokens.end()};
}

std::vector<TokenId> most_likely_first(const Logits& logits) {
  std::vector<TokenId> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.data(), order.data() + order.size(), [x = logits.data()](TokenId a, TokenId b) {
    return x[a] != x[b] ? x[a] > x[b] : a < b;
  });
  return order;
}

TokenId reference_token(const Row& row) {
  const Pick& pick = row.pick;
  if (pick.known_token != Pick::kNone) return pick.known_token;
  Logits logits = row.logits;
  for (const LogitEdit& edit : row.edits) {
    logits[edit.token] = edited_logit(logits[edit.token], edit, pick);
  }
  for (TokenId token = 0; !row.mask.empty() && token < std::ssize(logits); ++token) {
    if ((row.mask[token / 32] & (1U << (token % 32))) == 0) logits[token] = -kInfinity;
  }
  if (pick.temperature == 0) {
    return static_cast<TokenId>(std::max_element(logits.begin(), logits.end()) - logits.begin());
  }

  const std::vector<TokenId> order = most_likely_first(logits);
  const auto score = [&](size_t place) {
    return (double{logits[order[place]]} - logits[order[0]]) / pick.temperature;
  };
  const auto with_ties = [&](size_t count) {
    while (count < order.size() && score(count) == score(count - 1)) ++count;
    return count;
  };
  size_t kept = 1;
  while (kept < order.size() && std::exp(score(kept)) >= pick.min_p) ++kept;
  if (pick.top_k > 0) kept = with_ties(std::min<size_t>(kept, pick.top_k));
  if (pick.top_p < 1) {
    double total = 0;
    for (size_t place = 0; place < kept; ++place) total += std::exp(score(place));
    size_t count = 1;
    for (double mass = 1; mass < pick.top_p * total; ++count) mass += std::exp(score(count));
    kept = with_ties(count);
  }
  std::vector<double> noisy(kept);
  const uint64_t key = noise_key(pick);
  for (size_t place = 0; place < kept; ++place) {
    noisy[place] = score(place) + gumbel_noise(key, order[place]);
  }
  return order[std::max_element(noisy.begin(), noisy.end()) - noisy.begin()];
}

void expect_logprobs(const Row& row, const PickResult& result) {
  constexpr double kTolerance = 5e-5;  // a few steps of a float near 30, and a fast exponential
  const Logits& logits = row.logits;
  const std::vector<TokenId> order = most_likely_first(logits);
  const double largest = logits[order[0]];
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  const double log_total = largest + std::log(sum);

  const float own = logits[result.token];
  EXPECT_NEAR(result.logprob, own - log_total, kTolerance);
  EXPECT_EQ(result.rank, 1 + std::ranges::count_if(logits, [&](float x) { return x > own; }));
  for (int place = 0; place < row.pick.top_count; ++place) {
    EXPECT_EQ(result.top[place].token, order[place]) << "place " << place;
    EXPECT_NEAR(result.top[place].logprob, logits[order[place]] - log_total, kTolerance);
  }
}

void check_picks(Rig& rig, const std::vector<Row>& rows) {
  const std::vector<PickResult> results = run_picks(rig, rows);
  ASSERT_EQ(results.size(), rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    const Pick& pick = rows[i].pick;
    SCOPED_TRACE(fmt::format("pick {}: temperature {}, top_k {}, top_p {}, min_p {}, {} edits", i,
                             pick.temperature, pick.top_k, pick.top_p, pick.min_p,
                             rows[i].edits.size()));
    ASSERT_EQ(results[i].token, reference_token(rows[i]));
    if (pick.top_count != Pick::kNone) expect_logprobs(rows[i], results[i]);
  }
}

// Every mix of the sampling rules. Every other row has logits with many ties.
std::vector<Row> rows_with_every_rule(int vocabulary) {
  std::vector<Row> rows;
  for (int i = 0; i < 240; ++i) {
    Row& row = rows.emplace_back(Row{random_floats(vocabulary, i, -5, 4)});
    if (i % 2 == 1) std::ranges::for_each(row.logits, [](float& x) { x = std::round(4 * x) / 4; });
    row.pick = {
        .seed = mix_bits(i),
        .position = 3 * i,
        .top_count = std::array{Pick::kNone, 0, 1, 5, kMaxTopLogprobs, 2, Pick::kNone}[i % 7],
        .temperature = std::array{0.0F, 0.3F, 1.0F, 1.7F, 40.0F}[i / 2 % 5],
        .top_k = std::array{0, 7, 100, vocabulary + 5}[i / 10 % 4],
        .top_p = std::array{1.0F, 0.83F, 0.21F}[i / 40 % 3],
        .min_p = i < 120 ? 0 : 0.3F,
        .presence_penalty = 0.5F,
        .frequency_penalty = -0.25F,
        .repetition_penalty = 1.3F};
    for (TokenId token = i % 11; i % 3 == 0 && token < vocabulary; token += vocabulary / 30) {
      row.edits.push_back({token, token % 5 - 1, static_cast<float>(token % 4 - 1)});
    }
  }
  return rows;
}

TEST_P(DeviceTest, PicksFollowEveryRule) {
  Rig rig(device());
  check_picks(rig, rows_with_every_rule(1003));
}

TEST_P(DeviceTest, PicksOnlyWhatAMaskAllows) {
  constexpr int kVocabulary = 1003;
  std::vector<Row> rows = rows_with_every_rule(kVocabulary);
  for (int i = 0; i < std::ssize(rows); ++i) {
    if (i % 9 == 0) continue;
    std::vector<TokenId> allowed;
    const int stride = std::array{2, 3, 33, 500, kVocabulary}[i % 5];
    for (TokenId token = kVocabulary - 1 - i % 4; token >= 0; token -= stride)
      allowed.push_back(token);
    rows[i].mask = mask_of(kVocabulary, allowed);
  }
  Rig rig(device());
  check_picks(rig, rows);
}

TEST_P(DeviceTest, PicksReportAMaskThatLeavesNoToken) {
  const Logits logits = random_floats(70, 1, -1, 1);
  const LogitEdit barred{69, LogitEdit::kUnseen, -kInfinity};
  Rig rig(device());
  EXPECT_EQ(picked_tokens(rig, {{logits, {}, {}, mask_of(70, {})},
                                {logits, {.temperature = 1}, {}, mask_of(70, {70, 95})},
                                {logits, {.temperature = 1}, {barred}, mask_of(70, {69})},
                                {logits, {.temperature = 1}, {barred}, mask_of(70, {32, 69})}}),
            (std::vector<TokenId>{PickResult::kNotFinite, PickResult::kNotFinite,
                                  PickResult::kNotFinite, 32}));
}

TEST_P(DeviceTest, PicksFromAVocabularyOfRealSize) {
  constexpr int kVocabulary = 151'936;
  Logits logits = random_floats(kVocabulary, 1, -12, 3);
  logits[kVocabulary - 1] = 11;
  logits[70'001] = 10.5F;
  Rig rig(device());
  check_picks(
      rig,
      {{logits, {.top_count = kMaxTopLogprobs}},
       {logits, {.known_token = 99'999}},
       {logits, {.top_count = 2, .temperature = 9}, {}, mask_of(kVocabulary, {3, 80'000, 151'934})},
       {logits, {.seed = 1, .temperature = 1.5F}},
       {logits, {.seed = 2, .temperature = 1.2F, .top_p = 0.9F}},
       {logits,
        {.seed = 3, .temperature = 2, .top_k = 5000, .top_p = 0.7F, .min_p = 0.001F},
        {{kVocabulary - 1, LogitEdit::kUnseen, -100}}}});
}

TEST_P(DeviceTest, PicksGreedilyTheLowestIdAmongEquals) {
  Rig rig(device());
  Logits logits(5000, -3);
  logits[4999] = logits[2500] = logits[1027] = -1;
  EXPECT_EQ(picked_tokens(rig, {{logits}, {Logits(5000, 0)}}), (std::vector<TokenId>{1027, 0}));
  check_picks(rig, {{logits, {.top_count = 6}}});
}

TEST_P(DeviceTest, PicksScoreKnownTokens) {
  Rig rig(device());
  std::vector<Row> rows;
  for (const TokenId token : {0, 17, 300, 508}) {
    rows.push_back(
        {random_floats(509, token, -25, 5), {.known_token = token, .top_count = token % 7}});
  }
  rows[1].logits[3] = -kInfinity;
  check_picks(rig, rows);
}

TEST_P(DeviceTest, PicksKeepTiesAtEachFiltersEdge) {
  Rig rig(device());
  // Probabilities of 0.1, 0.4, 0, 0.2, 0.2, 0.06 and 0.04.
  Logits logits{10, 40, 0, 20, 20, 6, 4};
  for (float& logit : logits) logit = std::log(logit);
  const auto drawn = [&](Pick pick) {
    if (pick.temperature == 0) pick.temperature = 1;
    return drawn_tokens(rig, logits, pick);
  };
  using Tokens = std::set<TokenId>;
  EXPECT_EQ(drawn({}), (Tokens{0, 1, 3, 4, 5, 6}));
  EXPECT_EQ(drawn({.top_k = 1}), (Tokens{1}));
  EXPECT_EQ(drawn({.top_k = 2}), (Tokens{1, 3, 4}));
  EXPECT_EQ(drawn({.top_k = 7}), (Tokens{0, 1, 3, 4, 5, 6}));
  EXPECT_EQ(drawn({.top_p = 1e-9F}), (Tokens{1}));
  EXPECT_EQ(drawn({.top_p = 0.45F}), (Tokens{1, 3, 4}));
  EXPECT_EQ(drawn({.top_p = 0.85F}), (Tokens{0, 1, 3, 4}));
  EXPECT_EQ(drawn({.min_p = 0.2F}), (Tokens{0, 1, 3, 4}));
  EXPECT_EQ(drawn({.min_p = 1}), (Tokens{1}));
  EXPECT_EQ(drawn({.temperature = 1e-5F}), (Tokens{1}));
  // top_p shares out what the filters before it have left, and all come after temperature.
  EXPECT_EQ(drawn({.top_k = 3, .top_p = 0.45F}), (Tokens{1}));
  EXPECT_EQ(drawn({.top_p = 0.45F, .min_p = 0.4F}), (Tokens{1}));
  EXPECT_EQ(drawn({.temperature = 0.5F, .min_p = 0.2F}), (Tokens{1, 3, 4}));
  EXPECT_EQ(drawn_tokens(rig, {-0.0F, 0, -0.0F, -1}, {.temperature = 1, .top_k = 1}),
            (Tokens{0, 1, 2}));
}

TEST_P(DeviceTest, PicksDrawFromTheSoftmax) {
  constexpr int kSteps = 16;
  constexpr float kTemperature = 0.8F;
  const Logits logits{1, 0, 2, -1, 0.5F, 1.5F, -0.5F, -1.5F};
  Rig rig(device());
  for (const bool varies_seed : {true, false}) {
    std::vector<int> counts(logits.size());
    std::vector<Row> rows(Rig::kLimits.segments, {logits, {.temperature = kTemperature}});
    int draws = 0;
    for (int step = 0; step < kSteps; ++step) {
      for (Row& row : rows) {
        row.pick.seed = varies_seed ? draws : 7;
        row.pick.position = varies_seed ? 7 : draws;
        ++draws;
      }
      for (const TokenId token : picked_tokens(rig, rows)) ++counts.at(token);
    }
    double total = 0;
    for (const float logit : logits) total += std::exp(logit / kTemperature);
    double chi_square = 0;
    for (size_t token = 0; token < logits.size(); ++token) {
      const double expected = std::exp(logits[token] / kTemperature) / total * draws;
      chi_square += std::pow(counts[token] - expected, 2) / expected;
    }
    EXPECT_LT(chi_square, 24.3);  // one chance in 1,000, with 7 degrees of freedom
  }
}

TEST_P(DeviceTest, PicksApplyBiasesAndPenalties) {
  constexpr int32_t kUnseen = LogitEdit::kUnseen;
  const Logits positive{1, 4, 3, 0};
  const Logits negative{-9, -2, -3, -9};
  const std::vector<Row> rows = {
      {positive, {}, {{3, kUnseen, 4.5F}}},
      {positive, {}, {{1, kUnseen, -kInfinity}}},
      {positive, {.repetition_penalty = 2}, {{1, 0}}},
      {positive, {.repetition_penalty = 2}, {{1, kUnseen}}},
      {negative, {.repetition_penalty = 2}, {{1, 0}}},
      {positive, {.presence_penalty = 2, .frequency_penalty = 2}, {{1, 0}}},
      {positive, {.presence_penalty = 0.6F}, {{1, 3}}},
      {positive, {.presence_penalty = 1.1F}, {{1, 1}}},
      {positive, {.frequency_penalty = 0.6F}, {{1, 1}}},
      {positive, {.frequency_penalty = 0.6F}, {{1, 2}}}};
  Rig rig(device());
  EXPECT_EQ(picked_tokens(rig, rows), (std::vector<TokenId>{3, 2, 2, 1, 2, 1, 1, 2, 1, 2}));
}

TEST_P(DeviceTest, PicksCountTheTokenInTheSlot) {
  const Logits logits{1, 4, 3, 0};
  std::vector<Row> rows(5, {logits, {.frequency_penalty = 0.6F}});
  for (int i = 0; i < 5; ++i) rows[i].pick.slot = 9 - i;
  Rig rig(device());
  ASSERT_EQ(picked_tokens(rig, rows), std::vector<TokenId>(5, 1));

  for (Row& row : rows) row.pick.slot_is_uncounted = 1;
  rows[0].edits = {{0, 1}, {1, 1}};  // twice by now
  rows[1].edits = {{1, 1}};
  rows[1].pick.slot_is_uncounted = 0;
  rows[2].edits = {{1, 0}};  // once, and not once more for being absent
  rows[3].edits = {{1, LogitEdit::kUnseen, -0.5F}};
  rows[4].pick.presence_penalty = 0.5F;  // without any edit
  EXPECT_EQ(picked_tokens(rig, rows), (std::vector<TokenId>{2, 1, 1, 2, 2}));
}

TEST_P(DeviceTest, PicksReportLogitsThatAreNotFinite) {
  constexpr int kVocabulary = 40;
  std::vector<Row> rows;
  for (const Pick& pick : {Pick{}, Pick{.top_count = 3, .temperature = 1, .top_p = 0.5F}}) {
    Logits logits(kVocabulary, -kInfinity);
    rows.push_back({logits, pick});
    logits[5] = 1;
    rows.push_back({logits, pick, {{5, LogitEdit::kUnseen, -kInfinity}}});
    for (const float bad : {kNan, kInfinity}) {
      for (const int token : {0, kVocabulary - 1}) {
        rows.push_back({logits, pick});
        rows.back().logits[token] = bad;
      }
    }
  }
  rows.push_back({Logits(kVocabulary, kNan), {.known_token = 2, .top_count = 0}});
  std::vector<TokenId> expected(rows.size(), PickResult::kNotFinite);
  rows.push_back({Logits(kVocabulary, -kInfinity), {.temperature = 1}});
  rows.back().logits[33] = 0;
  expected.push_back(33);
  Batch next = prompt_batch(static_cast<int>(rows.size()));
  for (int i = 0; i < std::ssize(rows); ++i) {
    if (rows[i].pick.known_token != Pick::kNone) continue;
    rows[i].pick.slot = i;
    next.tokens[i] = token_in_slot(i);
  }
  Rig rig(device());
  EXPECT_EQ(picked_tokens(rig, rows), expected);

  // The next step may be queued already, so a failed pick's slot must hold token 0.
  const std::vector<Bf16> table = random_bf16(int64_t{kVocabulary} * 8, 1, -1, 1);
  const EmbedOp embed{rig.matrix(kVocabulary, 8, table), static_cast<int>(rows.size()),
                      rig.poisoned<Bf16>(std::ssize(rows) * 8)};
  rig.step(next, [&] { rig.stream().run(embed); });
  std::vector<Bf16> embedded;
  for (const TokenId token : expected) {
    const auto row = table.begin() + int64_t{std::max(token, 0)} * 8;
    embedded.insert(embedded.end(), row, row + 8);
  }
  EXPECT_TRUE(same_bits(rig.download(embed.output, std::ssize(embedded)), embedded));
}

TEST_P(CpuTest, PicksGiveARowTheSameBitsInAnyBatch) {
  const std::unique_ptr<Device> one_thread = open(1);
  const std::unique_ptr<Device> five_threads = open(5);
  Rig alone_rig(*one_thread);
  Rig together_rig(*five_threads);
  const std::vector<Row> rows = rows_with_every_rule(1003);
  std::vector<PickResult> alone;
  for (const Row& row : rows) alone.push_back(run_picks(alone_rig, {row}).at(0));
  EXPECT_TRUE(same_bits(run_picks(together_rig, rows), alone));
}

}  // namespace
}  // namespace plimsoll
