// What each kernel is given. The host, CUDA and GLSL all read this file, so it has only plain
// structs, with their addresses first. None has padding, which would make equal launches differ. An
// address of zero is an absent operand.

const uint kThreads = 128;  // in every workgroup
const uint kLanes = 16;     // partial sums of a float reduction
const uint kTeams = kThreads / kLanes;
const uint kPagePositions = 16;
const uint kSpanPositions = 256;
const uint kDropped = 0xFFFFFFFFU;  // a pick, or its place

// A row of 32-bit numbers for each token.
struct Rows {
  Address at;
  uint stride;
  uint width;
};

// A StepRow, over the device's copies of its pages and states.
struct Token {
  Address pages;  // an address for each
  Address state_before;
  Address state_after;
  uint position;
  uint earlier_rows;
  uint ring_page;  // its sequence's first, among the pages that a ring's op works in
  uint wants_logits;
  uint top_k;
  float top_p;
  uint later_in_span;
  uint unused;
};

// A slot of the KV cache. Its type is the kernel's variant.
struct Cache {
  Address ring;  // where a ring's new pages are while an op runs
  uint offset;   // in a page, or for a ring in a state
  uint heads;
  uint key_width;
  uint value_width;
  uint ratio;
  uint window;
};

// Transfers --------------------------------------------------------------------------------------

const uint kPieceWords = 1024;

struct Piece {
  Address from;
  Address to;
  Address words;
};

struct MoveTask {
  Address pieces;
};

struct SignalTask {
  Address from;
  Address to;
};

// Elementwise ------------------------------------------------------------------------------------

struct CopyTask {
  Rows source;
  Rows target;
  uint heads;
  uint width;
};

const uint kScale = 0;
const uint kDivide = 1;
const uint kClamp = 2;

struct MapTask {
  Rows values;
  Address numbers;  // one for each row, in place of `number`
  float number;
  uint kind;
};

struct MultiplyTask {
  Rows values;
  Rows factors;
};

struct RoundTask {
  Rows values;
};

struct NormTask {
  Rows source;
  Rows target;
  Address gains;
  Address biases;
  uint run;
  uint period;  // of the gains and biases
  uint team;    // threads that share a run: kLanes or kThreads
  float epsilon;
  uint weighs_input;
  float most_length;
};

struct ActivateTask {
  Rows gate;
  Rows up;
  Rows target;
  uint step;  // from one channel of `gate` and `up` to the next
  float gate_limit;
  float up_limit;
  uint unused;
};

struct AddTask {
  Rows total;
  Rows values;
  Rows weights;
  float scale;
  uint unused;
};

struct WeightedSumTask {
  Rows parts;
  Rows weights;
  Rows target;
};

struct CheckFiniteTask {
  Rows values;
  Address tokens;  // if only those that want logits count
  Address flags;   // a word for each row, which is set if it has overflowed
};

struct RotateTask {
  Rows values;  // from the first channel that turns
  Rows table;
  uint heads;
  uint adjacent;
  uint inverse;
  uint unused;
};

// Products ---------------------------------------------------------------------------------------

struct PrepareTask {
  Rows source;  // of the first head
  Address target;
  uint stride;  // of the prepared rows, in bytes; each head's come together
  uint rows;
  uint head_step;
  uint unused;
};

// An expert's part in a launch, or a dense weight.
struct Job {
  Address weights[3];
  uint first;   // of its tokens, among all jobs'
  uint tokens;  // zero if the device lacks the expert
  uint result;  // the place of its first token's result
  uint expert;
};

// The grid is tiles of rows, by jobs, by tiles of tokens.
struct ProductTask {
  Address jobs;
  Address inputs;
  Address input_rows;  // for each of the jobs' tokens; or else each has its own
  Address target;
  uint matrix;  // of the job's
  uint rows;
  uint columns;
  uint group_columns;  // under one of F8's scales
  uint input_stride;   // in bytes
  uint target_stride;
  // For dense weights: every job has so many tokens, and writes `job_step` past the one before.
  uint tokens;
  uint job_step;
  uint to_results;
  uint unused;
};

const uint kFloatTileRows = 4;
const uint kFloatTileTokens = 4;
const uint kVectorRows = 16;
const uint kMatrixRows = 64;
const uint kMatrixTokens = 32;

// Attention --------------------------------------------------------------------------------------

struct AppendTask {
  Cache cache;
  Rows keys;
  Rows values;
  Address tokens;
  Address records;  // on the host: each head's keys, values and their scales, each in whole words
};

struct RingTask {
  Cache cache;
  Address tokens;
};

const uint kTileQueries = 8;

// The grid is spans, by tiles of heads, by tiles of rows.
struct AttendTask {
  Cache cache;
  Rows queries;
  // One for each row and head. It has each span's values, largest score and sum of weights; the
  // sum is zero for a span that the row does not see.
  Rows spans;
  Rows biases;  // likewise, by distance
  Address tokens;
  Address selected;
  uint selected_stride;
  uint heads;
  uint rows;
  uint tile_rows;   // several only if they are of one sequence, and nothing is selected
  uint block_rows;  // zero where a row sees to the end of its span instead
  float scale;
};

struct MergeTask {
  Rows spans;
  Rows target;
  Rows sinks;
  uint count;
  uint unused;
};

struct RateKeysTask {
  Cache cache;
  Rows queries;
  Rows head_weights;
  Rows scores;
  Rows candidates;  // if another layer has made them
  Address tokens;
  uint block_keys;
  uint unused;
};

struct RateBlocksTask {
  Rows scores;
  Rows block_scores;
  Address tokens;
  uint ratio;
  uint block_keys;
};

struct SelectTask {
  Rows scores;
  Rows target;
  Address tokens;
  uint ratio;
  uint top_k;
  uint each;          // tokens that a key stands for
  uint block_keys;    // if the scores are of blocks
  uint lists_blocks;  // and not their keys
  uint unused;
};

struct CompressTask {
  Rows values;
  Rows gates;
  Rows target;
  Address gate_biases;
  Address tokens;
  uint rows;
  uint ratio;
  uint state;  // the slot's offset
  uint unused;
};

// Recurrent mixers -------------------------------------------------------------------------------

struct ConvolveTask {
  Rows source;
  Rows target;
  Rows row_taps;
  Address weights;
  Address tokens;
  uint taps;
  uint dilation;
  uint state;
  uint unused;
};

struct DecayTask {
  Rows values;
  Address rates;
  uint each;  // channels that share a rate
  float least;
};

const uint kDeltaFloats = 7168;  // of the state, that a workgroup keeps in shared memory

// The grid is bands of columns, by heads, by the rows at which a sequence may start.
struct DeltaTask {
  Rows decays;
  Rows betas;
  Rows target;
  Address queries;
  Address keys;
  Address values;
  Address tokens;
  // Two states, through which one launch hands a sequence to the next: this one reads the one
  // that `parity` names, and writes the other.
  Address carried;
  uint parity;
  uint stride;  // of queries, keys and values
  uint rows;
  uint key_heads;
  uint key_width;
  uint tiled;
  uint state;
  uint only_adds;
};

// Mixture of experts -----------------------------------------------------------------------------

const uint kMostRouted = 2048;  // scores of a router
const uint kMostPicks = 64;

struct RouteTask {
  Rows logits;
  Rows ids;
  Rows weights;
  Address bias;
  Address selection_bias;
  Address expert_scales;
  Address tokens;
  uint shared_scores;
  uint groups;
  uint top_k_groups;
  uint renormalise;
  uint has_ids;
  float scale;
};

// A decode step's picks become jobs, without the host.
struct AssignTask {
  Rows ids;
  Rows source;
  Rows hidden;
  Address experts;  // three addresses for each of the layer's
  Address jobs;
  Address input_rows;
  Address logged_ids;  // on the host
  Address question;    // on the host: the rows of `source` and then of `hidden`, after a miss
  Address stop;
  uint rows;
  uint segment;
};

struct ExpertBiasTask {
  Rows values;
  Address jobs;
  Address biases;
};

// The grid is bands of channels, by rows, or with `input_rows` by places.
struct SumExpertsTask {
  Rows target;
  Rows ids;
  Rows weights;
  Address results;  // from `first_place`
  Address answer;   // on the host: in their place, where a job has no tokens
  Address jobs;
  Address places;      // for each row and pick; or else they are in that order
  Address input_rows;  // from `first_place`
  Address biases;
  uint first_place;
  uint end_place;
  float scale;
  uint unused;
};

// Residual streams and n-gram tables -------------------------------------------------------------

struct HyperWeightsTask {
  Rows logits;
  Address biases;
  Address scales;
  uint streams;
  uint rounds;
  float epsilon;
  float most_write;
};

struct MixStreamsTask {
  Rows values;
  Rows matrix;
  uint streams;
  uint unused;
};

struct DepthWeightsTask {
  Rows keys;
  Rows target;
  Address query;
  float scale;
  uint unused;
};

struct GateByMatchTask {
  Rows keys;
  Rows queries;
  Rows value;
};
