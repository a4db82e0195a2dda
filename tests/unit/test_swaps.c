/* The search of --spill-cold: where it ends, and that it stays there. */
#include "policy/toll.h"
#include "world.h"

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
    forbid_trials();
    play(2);
    for (int tick = 0; tick < 100; tick++) {
        for (size_t i = 0; i < 2; i++)
            set_price(i, world.chunks[i].is_on_host ? 0.02 : 0);
        play(TICK);
    }
    assert_in_range(world.moved / CHUNK / 2, 2, 16);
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
    forbid_trials();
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
        forbid_trials();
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
    forbid_trials();
    assert_int_equal(play(30), TV_STEP_REST);
    assert_int_equal(world.trials, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_steady_model_settles_near_its_least_cost_and_stays),
        cmocka_unit_test(layers_that_all_look_different_do_not_prolong_the_search),
        cmocka_unit_test(sampled_references_and_stray_addresses_do_not_keep_it_searching),
        cmocka_unit_test(the_embedding_is_nearly_always_found_on_a_busy_machine),
        cmocka_unit_test(the_rest_of_a_free_tensor_is_tried_before_all_else),
        cmocka_unit_test(bursts_of_stray_addresses_move_nothing),
        cmocka_unit_test(a_price_that_may_be_high_does_not_end_the_search),
        cmocka_unit_test(prices_that_keep_changing_places_do_not_keep_chunks_moving),
        cmocka_unit_test(what_is_untried_is_guessed_to_cost_what_its_like_did),
        cmocka_unit_test(too_little_to_show_through_the_noise_is_not_tried),
        cmocka_unit_test(it_follows_long_phases),
        cmocka_unit_test(no_rhythm_makes_it_spend_a_hundredth_of_the_time_on_moves),
        cmocka_unit_test(equals_do_not_change_places),
        cmocka_unit_test(all_returns_when_there_is_room_and_the_dearest_first),
        cmocka_unit_test(without_evidence_the_largest_and_oldest_block_makes_room),
        cmocka_unit_test(a_search_that_has_spent_its_allowance_tries_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
