/* The policy of --spill-cold, played against models whose true costs are known. */
#include <stdlib.h>
#include <string.h>

#include "policy/evidence.h"
#include "policy/prices.h"
#include "policy/swaps.h"
#include "policy/toll.h"
#include "scratch.h"
#include "unit.h"

#define CHUNK (64 * TV_MIB)
#define RESERVE (256 * TV_MIB)
#define TICK 0.25

enum {
    MOST = 600
};

struct truth {
    uint64_t kernel; /* 0 where no launch points */
    double rate;
    double price;
    bool is_written;
    double strays; /* a second: references that read nothing */
    bool is_murky; /* its trials find a fifth of its price, give or take a third */
};

static struct world {
    struct tv_heat_map map;
    struct tv_heat chunks[MOST];
    struct tv_heat *order[MOST];
    struct truth truths[MOST];
    struct tv_search search;
    struct tv_space space;
    double noise;      /* of rates and timings, as a share */
    double weight;     /* of a sample, where only some launches are seen */
    bool is_in_window; /* of a trial, which sees them all */
    bool is_rough;     /* strays come in bursts, and neighbours upset the timing of whole steps */
    uint64_t moved;
    unsigned trials;
    unsigned ticks;
} world;

static void begin(double noise)
{
    memset(&world, 0, sizeof world);
    world.map.chunks = world.chunks;
    world.map.order = world.order;
    world.noise = noise;
}

static size_t add_tensor(size_t chunks, struct truth truth)
{
    size_t first = world.map.count;
    for (size_t i = first; i < first + chunks; i++, truth.kernel = 0) {
        world.truths[i] = truth;
        world.chunks[i] = (struct tv_heat){(i + 1) * CHUNK, CHUNK, first + 1, chunks * CHUNK,
                                           .continues = i > first};
    }
    world.map.count += chunks;
    return first;
}

static void set_rate(size_t first, double rate)
{
    for (size_t i = first; i < first + world.chunks[first].block_bytes / CHUNK; i++)
        world.truths[i].rate = rate;
}

/* As --spill would. */
static void spill_last(size_t chunks)
{
    for (size_t i = world.map.count - chunks; i < world.map.count; i++)
        world.chunks[i].is_on_host = true;
    world.space = (struct tv_space){RESERVE * 3 / 4, below(3) * CHUNK};
}

static double blurred(double value)
{
    return value * (1 + world.noise * ((double)below(2001) / 1000 - 1));
}

static double cost_of(size_t chunk)
{
    return world.truths[chunk].rate * world.truths[chunk].price * (double)CHUNK / 1e9;
}

static double cost(void)
{
    double sum = 0;
    for (size_t i = 0; i < world.map.count; i++)
        sum += world.chunks[i].is_on_host ? cost_of(i) : 0;
    return sum;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double least_cost(size_t chunks)
{
    double costs[MOST], sum = 0;
    for (size_t i = 0; i < world.map.count; i++)
        costs[i] = cost_of(i);
    qsort(costs, world.map.count, sizeof *costs, ascending);
    for (size_t i = 0; i < chunks; i++)
        sum += costs[i];
    return sum;
}

static void move(enum tv_step step)
{
    int64_t out = 0;
    for (struct tv_heat *chunk = world.chunks; chunk < world.chunks + world.map.count; chunk++) {
        if (!chunk->moves)
            continue;
        chunk->evidence.is_fetched = step == TV_STEP_FETCH && chunk->is_on_host;
        chunk->is_on_host = !chunk->is_on_host;
        out += chunk->is_on_host ? (int64_t)CHUNK : -(int64_t)CHUNK;
        world.moved += CHUNK;
    }
    assert_true(out <= (int64_t)world.space.spill_left && -out <= (int64_t)world.space.room);
    world.space.spill_left -= (uint64_t)out;
    world.space.room += (uint64_t)out;
}

/* Rougher than the worst machine seen: the error is often larger than the noise admits. */
static void upset(struct tv_comparison *found)
{
    found->excess = found->excess * (double)below(130) / 100 + 1e3 * (double)below(4000) - 2e6;
    found->noise = 1e3 * (double)(500 + below(2000));
    found->noise = found->noise > -found->excess ? found->noise : -found->excess;
}

static void try(void)
{
    struct tv_comparison found = {.usual = 4e7, .noise = 4e7 * 0.003};
    uint64_t kind = 0;
    bool was_referred_to = false, times_all = false;
    for (size_t i = 0; i < world.map.count; i++) {
        if (!world.chunks[i].evidence.is_in_trial)
            continue;
        assert_false(world.chunks[i].is_on_host);
        kind = world.chunks[i].is_quiet ? 0 : world.chunks[i].kind;
        const struct truth *leader = &world.truths[world.chunks[i].leader - world.chunks];
        double time = blurred(4.0 * CHUNK * world.truths[i].price) * (world.truths[i].rate > 0);
        found.noise += world.truths[i].is_murky ? time / 3 : 0;
        time /= world.truths[i].is_murky ? 5 : 1;
        double strays = leader->strays > leader->rate ? leader->strays / leader->rate : 0;
        was_referred_to |= leader->kernel || leader->strays > 10; /* in the trial's few steps */
        times_all |= world.chunks[i].leader->continues;
        found.exposure += kind ? 4.0 * CHUNK * (1 + strays) : 0;
        *(kind && leader->kernel ? &found.excess : &found.elsewhere) += time;
    }
    if (world.is_rough && times_all)
        upset(&found);
    tv_heat_learn(&world.map, kind, kind && !was_referred_to ? (struct tv_comparison){0} : found);
    tv_search_tried(&world.search, 2 * TICK, 0.05 + found.excess / 1e9, true);
    world.trials++;
}

static void refer(size_t chunk, uint64_t kernel, double rate)
{
    double times = blurred(rate * TICK);
    if (world.weight > 0 && !world.is_in_window) {
        times = 0;
        for (int draw = 0; draw < 8; draw++)
            times += (double)below(8000) < 1000 * rate * TICK / world.weight ? world.weight : 0;
    }
    if (times > 0)
        tv_heat_refer(&world.chunks[chunk], world.chunks[chunk].address, kernel, times);
}

static enum tv_step play(double seconds)
{
    enum tv_step step = TV_STEP_WAIT;
    for (int ticks = (int)(seconds / TICK); ticks--; world.ticks++) {
        if (world.is_rough && below(2)) {
            struct tv_heat *hit = &world.chunks[below(world.map.count)];
            tv_heat_refer(hit, hit->address + below(CHUNK), 98, (double)(20 + below(300)));
        }
        for (size_t i = 0; i < world.map.count; i++) {
            const struct truth *truth = &world.truths[i];
            if (truth->kernel)
                refer(i, truth->kernel, truth->rate);
            if (truth->strays > 0)
                refer(i, 99, truth->strays);
            if (world.ticks < 4 || world.ticks % 12 == 0)
                tv_heat_look(&world.chunks[i], truth->is_written ? world.ticks : 1, true);
        }
        tv_heat_age(&world.map, TICK, 1000, world.weight > 0 ? world.weight : 1);
        tv_search_age(&world.search, TICK);
        step = tv_next_step(&world.map, &world.search, world.space);
        tv_search_note(&world.search, step);
        world.is_in_window = step == TV_STEP_TRY;
        if (step == TV_STEP_TRY)
            try();
        else if (step == TV_STEP_MOVE || step == TV_STEP_FETCH)
            move(step);
    }
    return step;
}

/* Layers of a few kinds of weights, then a workspace. Returns the chunks that are to spill. */
static size_t add_any_model(void)
{
    static const double prices[] = {0, 0.003, 0.02, 0.03, 0.06};
    struct truth kinds[5];
    size_t sizes[TV_COUNT(kinds)];
    double rate = 5 + (double)below(150);
    for (size_t k = 0; k < TV_COUNT(kinds); k++) {
        kinds[k] = (struct truth){k + 1, rate, .price = prices[below(TV_COUNT(prices))]};
        sizes[k] = 1 + below(k < 2 ? 24 : 6);
    }
    add_tensor(sizes[0], kinds[0]);
    for (uint64_t layers = 8 + below(20); layers--;) {
        for (size_t k = 2; k < TV_COUNT(kinds); k++)
            add_tensor(sizes[k], kinds[k]);
    }
    add_tensor(sizes[1], kinds[1]);
    add_tensor(1 + below(4), (struct truth){9, 50 * rate, 0.02, .is_written = true});
    return 1 + below(world.map.count / 3);
}

static void any_steady_model_settles_near_its_least_cost_and_stays(void **state)
{
    (void)state;
    for (int model = 0; model < 150; model++) {
        begin(0.05);
        size_t spilled = add_any_model();
        spill_last(spilled);
        assert_int_equal(play(30), TV_STEP_REST);
        /* Within the margin, what a trial cannot tell from nothing, and what is not worth one. */
        double unseen = (double)spilled * world.truths[0].rate * 0.001 * CHUNK / 1e9 + 0.01;
        assert_true(cost() <= 1.4 * least_cost(spilled) + unseen);
        world.moved = world.trials = 0;
        play(60);
        assert_int_equal(world.moved + world.trials, 0);
    }
}

static void layers_that_all_look_different_do_not_prolong_the_search(void **state)
{
    (void)state;
    begin(0.05);
    for (uint64_t layer = 1; layer <= 200; layer++)
        add_tensor(2, (struct truth){layer, 40, .price = 0.02});
    add_tensor(16, (struct truth){201, 40, .price = 0});
    add_tensor(4, (struct truth){202, 40, .price = 0.02});
    spill_last(24);
    assert_int_equal(play(30), TV_STEP_REST);
    assert_true(cost() <= 1.01 * least_cost(24));
    assert_in_range(world.trials, 10, 50);
}

/* One block, one launch in twenty seen, and old addresses in arguments. */
static void add_eager_transformer(void)
{
    begin(0.1);
    world.weight = 20;
    add_tensor(23, (struct truth){1, 20, .price = 0});
    for (uint64_t tensor = 0; tensor < 200; tensor++)
        add_tensor(1 + tensor % 3, (struct truth){2 + tensor % 4, 20, .price = 0.02});
    add_tensor(24, (struct truth){7, 20, .price = 0.02});
    for (size_t i = 1; i < world.map.count; i++)
        world.chunks[i].continues = true;
    for (int i = 0; i < 12; i++)
        world.truths[below(i < 2 ? 23 : world.map.count)].strays = i == 11 ? 900 : 4;
    spill_last(20);
}

static void sampled_references_and_stray_addresses_do_not_keep_it_searching(void **state)
{
    (void)state;
    unsigned slow = 0, late_trials = 0, disturbed = 0;
    for (int model = 0; model < 50; model++) {
        add_eager_transformer();
        play(30);
        bool was_found = cost() == 0;
        slow += !was_found;
        world.moved = world.trials = 0;
        play(300);
        disturbed += was_found && world.moved;
        late_trials += world.trials;
        assert_true(cost() <= 4 * cost_of(23));
    }
    /* Chance makes a stray address look like a tensor's now and then. */
    assert_in_range(slow, 0, 4);
    assert_in_range(disturbed, 0, 12);
    assert_in_range(late_trials, 0, 50 * 2);
}

static void the_embedding_is_nearly_always_found_on_a_busy_machine(void **state)
{
    (void)state;
    unsigned missed = 0;
    for (int model = 0; model < 200; model++) {
        add_eager_transformer();
        world.is_rough = true;
        play(20);
        missed += cost() > 0;
    }
    assert_in_range(missed, 0, 8);
}

static void the_rest_of_a_free_tensor_is_tried_before_all_else(void **state)
{
    (void)state;
    begin(0);
    for (uint64_t layer = 1; layer <= 20; layer++)
        add_tensor(25, (struct truth){layer, 20, .price = 0.02});
    size_t embedding = add_tensor(24, (struct truth){101, 20, .price = 0});
    for (size_t i = embedding; i < embedding + 8; i++)
        world.chunks[i].is_on_host = true;
    for (size_t i = 0; i < 12; i++)
        world.chunks[i].is_on_host = true;
    world.space.room = RESERVE * 3 / 4;
    play(30);
    assert_true(cost() == 0);
}

/* As in llama.cpp's one block, where a chunk holds up to nine tensors, some of them tiny. */
static void tensors_that_share_a_chunk_make_it_no_dearer(void **state)
{
    (void)state;
    begin(0);
    struct tv_heat *shared = &world.chunks[add_tensor(1, (struct truth){0})];
    struct tv_heat *whole = &world.chunks[add_tensor(1, (struct truth){0})];
    struct tv_heat *busy = &world.chunks[add_tensor(1, (struct truth){0})];
    for (int tick = 0; tick < 20; tick++) {
        tv_heat_refer(whole, whole->address, 1, 4);
        for (uint64_t tensor = 0; tensor < 8; tensor++) {
            tv_heat_refer(shared, shared->address + tensor / 2 * CHUNK / 4 + tensor % 2 * 4096, 1,
                          4);
            tv_heat_refer(busy, busy->address + CHUNK - 1, 1, 4);
        }
        tv_heat_age(&world.map, TICK, 68, 1);
    }
    shared->evidence.is_in_trial = true;
    tv_heat_appraise(&world.map);
    assert_true(shared->rate == whole->rate);
    assert_true(busy->rate == 8 * whole->rate);
    /* One step reads the chunk in 1 ms, give or take half of that. */
    tv_heat_learn(
        &world.map, shared->kind,
        (struct tv_comparison){.excess = 1e6, .noise = 5e5, .exposure = 8 * shared->stake});
    whole->is_on_host = true;
    tv_heat_appraise(&world.map);
    struct tv_toll toll = tv_heat_toll(&world.map);
    assert_in_range((uint64_t)(1e6 * toll.share), 15999, 16000);
    assert_in_range((uint64_t)(1e6 * toll.least_share), 7999, 8000);
    assert_in_range((uint64_t)(1e6 * toll.most_share), 23999, 24000);
}

static void add_layers(void)
{
    for (uint64_t tensor = 0; tensor < 50; tensor++)
        add_tensor(2, (struct truth){2, 20, .price = 0.02});
}

/* A stale word on the stack rides in every layer's launches for a few steps, and is then gone. */
static void bursts_of_stray_addresses_move_nothing(void **state)
{
    (void)state;
    begin(0);
    add_tensor(23, (struct truth){1, 20, .price = 0});
    add_layers();
    spill_last(20);
    play(30);
    assert_true(cost() == 0);
    world.moved = 0;
    world.weight = 20;
    for (size_t chunk = 1; chunk < 20; chunk++) {
        world.truths[chunk].strays = 1000;
        play(2 * TICK);
        world.truths[chunk].strays = 0;
        play(5);
    }
    assert_int_equal(world.moved, 0);
}

/* As an output head was on a busy machine, with the rest of it on the host. */
static void a_price_that_may_be_high_does_not_end_the_search(void **state)
{
    (void)state;
    begin(0);
    add_tensor(8, (struct truth){1, 20, .price = 0});
    add_layers();
    add_tensor(16, (struct truth){3, 20, .price = 0.02, .is_murky = true});
    spill_last(6);
    assert_int_equal(play(30), TV_STEP_REST);
    assert_true(cost() == 0);
}

static void a_leader_that_a_trial_never_sees_loses_its_run(void **state)
{
    (void)state;
    begin(0);
    add_tensor(8, (struct truth){1, 20, .price = 0});
    world.truths[4].strays = 20;
    play(2);
    assert_ptr_equal(world.chunks[6].leader, &world.chunks[4]);
    world.chunks[6].evidence.is_in_trial = true;
    tv_heat_learn(&world.map, world.chunks[6].kind, (struct tv_comparison){0});
    tv_heat_appraise(&world.map);
    assert_ptr_equal(world.chunks[6].leader, &world.chunks[0]);
    assert_false(world.chunks[6].evidence.is_in_trial);
}

static void a_cost_elsewhere_counts_only_if_two_trials_find_it(void **state)
{
    (void)state;
    for (int again = 0; again < 2; again++) {
        begin(0);
        add_tensor(1, (struct truth){0});
        for (int trial = 0; trial < 2; trial++) {
            assert_false(world.chunks[0].evidence.price.is_known);
            world.chunks[0].evidence.is_in_trial = true;
            tv_heat_learn(
                &world.map, 1,
                (struct tv_comparison){.exposure = 100, .elsewhere = !trial || again ? 50 : 0});
        }
        assert_true(world.chunks[0].evidence.price.likely == 0.5 * again);
    }
}

static void the_drift_of_many_short_launches_hides_no_cost(void **state)
{
    (void)state;
    static struct tv_timings before, after;
    for (uint64_t i = 0; i < 4000; i++) {
        tv_timings_add(&before, 2 + i % 20, 30000, 0);
        tv_timings_add(&after, 2 + i % 20, i % 2 ? 26000 : 31000, 0);
    }
    for (int i = 0; i < 4; i++) {
        tv_timings_add(&before, 1, 4e5, 10);
        tv_timings_add(&after, 1, 16e5, 10);
    }
    struct tv_comparison found = tv_timings_compare(&before, &after);
    assert_true(found.excess == 48e5 && found.noise < 1e4 && found.elsewhere == 0);
}

/* As in a graph of XLA's, where each review counts the same kernels in the same order. */
static void kernels_that_share_a_chunk_do_not_change_its_kind(void **state)
{
    (void)state;
    for (uint64_t kernels = 2; kernels < 40; kernels++) {
        begin(0);
        add_tensor(1, (struct truth){0});
        tv_heat_refer(world.chunks, CHUNK, 99, 5); /* it was filled as it loaded */
        uint64_t kind = 0;
        for (int tick = 0; tick < 60; tick++) {
            for (uint64_t kernel = 1; kernel <= kernels; kernel++)
                tv_heat_refer(world.chunks, CHUNK, kernel, 5);
            tv_heat_age(&world.map, TICK, 1, 1);
            tv_heat_appraise(&world.map);
            assert_true(tick < 10 || world.chunks->kind == kind);
            kind = world.chunks->kind;
        }
        assert_int_not_equal(world.chunks->evidence.user.kernel, 99);
    }
}

static void set_price(size_t chunk, double price)
{
    world.chunks[chunk].evidence.price = (struct tv_price){price, price, price, true, true};
}

static void prices_that_keep_changing_places_do_not_keep_chunks_moving(void **state)
{
    (void)state;
    begin(0);
    add_tensor(1, (struct truth){1, 20, .price = 0});
    add_tensor(1, (struct truth){2, 20, .price = 0});
    spill_last(1);
    world.search = (struct tv_search){.spent = 100, .restarts = 10};
    play(2);
    for (int tick = 0; tick < 100; tick++) {
        for (size_t i = 0; i < 2; i++)
            set_price(i, world.chunks[i].is_on_host ? 0.02 : 0);
        play(TICK);
    }
    assert_in_range(world.moved / CHUNK / 2, 2, 16);
}

static void learn(size_t chunk, double price, double noise)
{
    double exposure = 4.0 * CHUNK;
    world.chunks[chunk].evidence.is_in_trial = true;
    tv_heat_learn(&world.map, world.chunks[chunk].kind,
                  (struct tv_comparison){
                      .excess = price * exposure, .noise = noise * exposure, .exposure = exposure});
}

/* An embedding as a noisy trial saw it, a tried layer, and an untried one on the host. */
static void what_is_untried_is_guessed_to_cost_what_its_like_did(void **state)
{
    (void)state;
    begin(0);
    add_tensor(1, (struct truth){1, 20, .strays = 40});
    add_tensor(1, (struct truth){2, 20, .price = 0.06});
    add_tensor(1, (struct truth){3, 20, .price = 0.06});
    spill_last(1);
    world.search = (struct tv_search){.spent = 100, .restarts = 10};
    play(3);
    learn(0, 0, 0.008);
    learn(0, 0, 0.008);
    play(1);
    assert_false(world.chunks[0].is_on_host);
    learn(1, 0.06, 0);
    play(1);
    assert_true(world.chunks[0].is_on_host);
}

static void too_little_to_show_through_the_noise_is_not_tried(void **state)
{
    (void)state;
    for (int is_noisy = 0; is_noisy < 2; is_noisy++) {
        begin(0);
        add_tensor(1, (struct truth){1, 20, .price = 0});
        add_tensor(4, (struct truth){2, 20, .price = 0.02});
        spill_last(2);
        world.search = (struct tv_search){.spent = 100, .restarts = 10};
        play(3);
        learn(1, 0.06, is_noisy ? 0.03 : 0);
        world.search = (struct tv_search){0};
        tv_next_step(&world.map, &world.search, world.space);
        assert_int_equal(world.chunks[0].evidence.is_in_trial, !is_noisy);
    }
}

static void two_models(size_t *first, size_t *second, double noise)
{
    begin(noise);
    *first = add_tensor(32, (struct truth){1, 30, .price = 0.02});
    *second = add_tensor(32, (struct truth){2, 0, .price = 0.02});
    spill_last(16);
}

static void it_follows_long_phases(void **state)
{
    (void)state;
    size_t models[2];
    two_models(&models[0], &models[1], 0.05);
    for (int phase = 0; phase < 8; phase++) {
        set_rate(models[phase % 2], 30);
        set_rate(models[1 - phase % 2], 0);
        play(20);
        assert_true(cost() == 0);
        play(40);
    }
}

/* A move of 1 GiB each way takes 50 ms. */
static void no_rhythm_makes_it_spend_a_hundredth_of_the_time_on_moves(void **state)
{
    (void)state;
    static const double phases[] = {0.25, 0.5, 1, 2, 3, 5, 8, 13};
    for (size_t i = 0; i < TV_COUNT(phases); i++) {
        size_t models[2];
        two_models(&models[0], &models[1], 0.3);
        for (int phase = 0; phase * phases[i] < 600; phase++) {
            set_rate(models[phase % 2], 30);
            set_rate(models[1 - phase % 2], 0);
            play(phases[i]);
        }
        assert_true((double)world.moved / TV_GIB / 2 * 0.05 < 600 * 0.01);
    }
}

static void equals_do_not_change_places(void **state)
{
    (void)state;
    begin(0.5);
    for (int layer = 0; layer < 100; layer++)
        add_tensor(2, (struct truth){1, 40, .price = 0.02});
    spill_last(30);
    play(30);
    world.moved = 0;
    play(1200);
    assert_true(world.moved <= 2 * TV_GIB);
}

static void all_returns_when_there_is_room_and_the_dearest_first(void **state)
{
    (void)state;
    begin(0);
    add_tensor(8, (struct truth){1, 40, .price = 0.02});
    size_t cheap = add_tensor(8, (struct truth){2, 40, .price = 0});
    spill_last(12);
    play(10);
    world.space.room += 4 * CHUNK;
    play(1);
    assert_true(cost() == 0 && world.chunks[cheap].is_on_host);
    world.space.room += 8 * CHUNK;
    play(1);
    assert_int_equal(tv_heat_toll(&world.map).bytes, 0);
}

static void without_evidence_the_largest_and_oldest_block_makes_room(void **state)
{
    (void)state;
    begin(0);
    add_tensor(2, (struct truth){0});
    size_t embedding = add_tensor(8, (struct truth){0});
    add_tensor(8, (struct truth){0});
    assert_true(tv_plan_room(&world.map, 3 * CHUNK - 1, TV_GIB));
    for (size_t i = 0; i < world.map.count; i++)
        assert_int_equal(world.chunks[i].moves, i >= embedding && i < embedding + 3);
    assert_false(tv_plan_room(&world.map, CHUNK, CHUNK - 1));
}

static void a_search_that_has_spent_its_allowance_tries_nothing(void **state)
{
    (void)state;
    begin(0);
    spill_last(add_any_model());
    world.search = (struct tv_search){.spent = 100, .restarts = 10};
    assert_int_equal(play(30), TV_STEP_REST);
    assert_int_equal(world.trials, 0);
}

static void timings_compare_like_with_like_and_pass_over_one_stall(void **state)
{
    (void)state;
    static struct tv_timings before, after;
    for (int i = 0; i < 4; i++) {
        tv_timings_add(&before, 1, i ? 1000 : 90000, 10);
        tv_timings_add(&before, 1 + TV_TIMING_SLOTS, 50, 10);
        tv_timings_add(&after, 1, i == 2 ? 70000 : 1500, 10);
        tv_timings_add(&after, 2, 1e9, 10);
    }
    struct tv_comparison found = tv_timings_compare(&before, &after);
    assert_true(found.usual == 4000 && found.excess == 2000 && found.exposure == 40);
    assert_true(found.noise > 0 && found.noise < 40);
    for (uint64_t key = 3; key < 3 * (uint64_t)TV_TIMING_SLOTS; key++)
        tv_timings_add(&after, key, 1, 0);
    tv_timings_extend(&before, &after);
    assert_true(before.keys < TV_TIMING_SLOTS && tv_timings_compare(&before, &after).usual > 4e9);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_steady_model_settles_near_its_least_cost_and_stays),
        cmocka_unit_test(layers_that_all_look_different_do_not_prolong_the_search),
        cmocka_unit_test(sampled_references_and_stray_addresses_do_not_keep_it_searching),
        cmocka_unit_test(the_embedding_is_nearly_always_found_on_a_busy_machine),
        cmocka_unit_test(the_rest_of_a_free_tensor_is_tried_before_all_else),
        cmocka_unit_test(tensors_that_share_a_chunk_make_it_no_dearer),
        cmocka_unit_test(bursts_of_stray_addresses_move_nothing),
        cmocka_unit_test(a_price_that_may_be_high_does_not_end_the_search),
        cmocka_unit_test(a_leader_that_a_trial_never_sees_loses_its_run),
        cmocka_unit_test(a_cost_elsewhere_counts_only_if_two_trials_find_it),
        cmocka_unit_test(the_drift_of_many_short_launches_hides_no_cost),
        cmocka_unit_test(kernels_that_share_a_chunk_do_not_change_its_kind),
        cmocka_unit_test(prices_that_keep_changing_places_do_not_keep_chunks_moving),
        cmocka_unit_test(what_is_untried_is_guessed_to_cost_what_its_like_did),
        cmocka_unit_test(too_little_to_show_through_the_noise_is_not_tried),
        cmocka_unit_test(it_follows_long_phases),
        cmocka_unit_test(no_rhythm_makes_it_spend_a_hundredth_of_the_time_on_moves),
        cmocka_unit_test(equals_do_not_change_places),
        cmocka_unit_test(all_returns_when_there_is_room_and_the_dearest_first),
        cmocka_unit_test(without_evidence_the_largest_and_oldest_block_makes_room),
        cmocka_unit_test(a_search_that_has_spent_its_allowance_tries_nothing),
        cmocka_unit_test(timings_compare_like_with_like_and_pass_over_one_stall),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
