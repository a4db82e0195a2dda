/* What --spill-cold makes of references and trials: leaders, kinds and prices. */
#include "policy/toll.h"
#include "world.h"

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

/* A free embedding lies on the host, priced while the work was slow and noisy. Now it is quick. */
static void quicken_after_noisy_trials(bool has_cheap_on_device)
{
    begin(0);
    add_tensor(8, (struct truth){1, 20, .price = 0});
    size_t weights = add_tensor(40, (struct truth){2, 20, .price = 0.02});
    size_t other = add_tensor(1, (struct truth){3, 20, .price = has_cheap_on_device ? 0 : 0.02});
    world.space = (struct tv_space){RESERVE * 3 / 4, 0};
    forbid_trials();
    play(5);
    for (int trial = 0; trial < 2; trial++) {
        learn(0, 0.003, 0.004);
        learn(other, world.truths[other].price + 0.003, 0.004);
    }
    for (size_t chunk = 0; chunk < 8; chunk++)
        world.chunks[chunk].is_on_host = true;
    set_rate(0, 80);
    set_rate(weights, 80);
    set_rate(other, 80);
    play(20);
    world.search = (struct tv_search){0};
    world.moved = 0;
}

static void a_price_is_found_anew_with_nothing_dear_on_the_host(void **state)
{
    (void)state;
    quicken_after_noisy_trials(true);
    assert_true(tv_heat_toll(&world.map).share > 0.1);
    for (int tick = 0; tick < 80; tick++) {
        play(TICK);
        assert_true(cost() == 0);
    }
    assert_true(tv_heat_toll(&world.map).share < 0.01);
}

static void a_price_that_cannot_be_found_anew_does_not_hold_up_the_search(void **state)
{
    (void)state;
    quicken_after_noisy_trials(false);
    assert_int_equal(play(20), TV_STEP_REST);
    assert_int_not_equal(world.trials, 0);
    assert_int_equal(world.moved, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensors_that_share_a_chunk_make_it_no_dearer),
        cmocka_unit_test(a_leader_that_a_trial_never_sees_loses_its_run),
        cmocka_unit_test(a_cost_elsewhere_counts_only_if_two_trials_find_it),
        cmocka_unit_test(kernels_that_share_a_chunk_do_not_change_its_kind),
        cmocka_unit_test(a_price_is_found_anew_with_nothing_dear_on_the_host),
        cmocka_unit_test(a_price_that_cannot_be_found_anew_does_not_hold_up_the_search),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
