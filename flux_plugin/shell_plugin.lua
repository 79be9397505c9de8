-- Flux job shell plugin of gpu-metrics: runs supervisor.sh beside the tasks of a node with GPUs.
-- A Lua error here would fail the job, so all of it runs under pcall.
-- luacheck: read globals plugin task, globals shell

local PYTHON = "@PYTHON@"
local SUPERVISOR = "@SUPERVISOR@"
local FLUX_BIN = "@FLUX_BIN@"
-- The shell does not run in the job's environment.
local PASSED_ON = { "HOME", "XDG_STATE_HOME", "GPU_METRICS_CONFIG", "CUDA_DEVICE_ORDER" }

local is_leader, supervisor, closing_lines, has_stopped, marks_pipe
local worst_status = 0

local function quoted(word)
    return "'" .. tostring(word):gsub("'", "'\\''") .. "'"
end

local function exists(path)
    local file = io.open(path)
    return file and file:close()
end

-- Enough to turn most unmeasured jobs away without asking Flux. The launcher reads the rest.
local function wish()
    local option = shell.options["gpu-metrics"]
    if option == nil then
        return "none"
    end
    return (option == "off" or option == 0 or option == false) and "off" or "other"
end

-- The pipes of the jobs that this instance runs in. The job's own environment may be another node's.
local function outer_marks_pipes()
    local stat = assert(io.open("/proc/self/stat"))
    local broker_pid = stat:read("*a"):match(".*%) %S+ (%d+)")
    stat:close()
    local file = assert(io.open("/proc/" .. broker_pid .. "/environ"))
    local environ = "\0" .. file:read("*a")
    file:close()
    local _, last = environ:find("\0GPU_METRICS_MARKS=", 1, true)
    return last and ":" .. environ:sub(last + 1, environ:find("\0", last, true) - 1)
end

-- For the job's phases. It is made before any task starts, and held so that no early line is lost.
local function make_marks_pipe()
    local path = shell.getenv("FLUX_JOB_TMPDIR") .. "/gpu-metrics-marks"
    os.execute("PATH=$PATH:/usr/bin:/bin mkfifo -m 600 " .. quoted(path))
    marks_pipe = assert(io.open(path, "r+"))
    local is_known, outer = pcall(outer_marks_pipes)
    shell.setenv("GPU_METRICS_MARKS", path .. (is_known and outer or ""))
    return path
end

local function start()
    local rank = shell.rankinfo
    if (rank.resources.gpus or "") == "" then
        return
    end
    is_leader = rank.id == 0
    if not (exists(PYTHON) and exists(SUPERVISOR)) then
        if is_leader and wish() == "other" then
            shell.log("gpu-metrics: this job is not measured: the package is gone from this node")
        end
        return
    end

    local words = { 'export PATH="$PATH":' .. quoted(FLUX_BIN) .. ":/usr/bin:/bin" }
    for _, name in ipairs(PASSED_ON) do
        local value = shell.getenv(name)
        words[#words + 1] = value and name .. "=" .. quoted(value)
    end
    local has_marks, marks_path = pcall(make_marks_pipe)
    words[#words + 1] = "GPU_METRICS_OWN_MARKS=" .. quoted(has_marks and marks_path or "")
    -- Only the leader may log once the tasks have ended: another shell would crash.
    if is_leader then
        local path = os.tmpname()
        closing_lines = io.open(path)
        words[#words + 1] = "; exec >" .. quoted(path) .. "; rm -f " .. quoted(path)
    else
        words[#words + 1] = "; exec >&2"
    end
    -- The id as text: a Lua number holds it exactly only for an instance's first six days.
    local arguments = { SUPERVISOR, PYTHON, shell.getenv("FLUX_JOB_ID"), rank.id, wish() }
    words[#words + 1] = "; exec setsid sh"
    for _, argument in ipairs(arguments) do
        words[#words + 1] = quoted(argument)
    end
    supervisor = io.popen(table.concat(words, " "), "w")
end

local function note_exit()
    if supervisor then
        worst_status = math.max(worst_status, task.info.wait_status)
    end
end

-- The user and system time of the children that this shell has waited for.
local function tasks_cpu_ticks()
    local file = assert(io.open("/proc/self/stat"))
    local after_name = file:read("*a"):match(".*%)(.*)")
    file:close()
    local user, system = after_name:match(string.rep(" %S+", 13) .. " (%d+) (%d+)")
    return string.format("%.0f", user + system)
end

local function stop()
    if supervisor and not has_stopped then
        has_stopped = true
        local is_known, ticks = pcall(tasks_cpu_ticks)
        supervisor:write(string.format("stop %d %s\n", worst_status, is_known and ticks or ""))
        supervisor:flush()
    end
end

-- The leader outlasts its own tasks, and the job holds its GPUs for that long.
local function stop_unless_leader()
    if not is_leader then
        stop()
    end
end

local function close()
    stop()
    if supervisor then
        supervisor:close() -- Waits for it, which its own deadline bounds.
    end
    if marks_pipe then
        marks_pipe:close()
    end
    if closing_lines then
        for line in closing_lines:lines() do
            shell.log(line)
        end
    end
end

local function handler(topic, action)
    return {
        topic = topic,
        -- Returns nothing: the shell takes `false` for a failure.
        fn = function()
            pcall(action)
        end,
    }
end

pcall(function()
    -- A site and a user may each have installed a copy.
    if rawget(shell, "has_gpu_metrics") then
        return
    end
    rawset(shell, "has_gpu_metrics", true)
    plugin.register({
        name = "gpu-metrics",
        handlers = {
            handler("shell.init", start),
            handler("task.exit", note_exit),
            handler("shell.finish", stop_unless_leader),
            handler("shell.tasks-complete", stop),
            handler("shell.exit", close),
        },
    })
end)
