def test_a_plan_is_logged_and_the_model_hears_what_is_next(agent):
    todos = [
        {"content": "Read the test", "status": "completed"},
        {"content": "Run it", "status": "pending"},
        {"content": "Fix it", "status": "in_progress"},
    ]
    sent = [todo | {"activeForm": "Working"} for todo in todos]
    assert agent.use("todo_write", todos=sent) == "1 of 3 done. Next: Fix it"
    assert [event["data"] for event in agent.session.events("todo/write")] == [{"todos": todos}]


def test_an_unknown_status_is_corrected(agent):
    result = agent.use("todo_write", todos=[{"content": "Fix it", "status": "complete"}])
    assert "did you mean 'completed'" in result
