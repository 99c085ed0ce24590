SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.archives (
    sweep_id text NOT NULL,
    benchmark text NOT NULL,
    content bytea NOT NULL
);
CREATE TABLE public.cells (
    id integer NOT NULL,
    sweep_id text NOT NULL,
    "position" integer NOT NULL,
    "values" json NOT NULL,
    widened boolean NOT NULL,
    before_finish integer,
    diagnostic_point integer
);
CREATE SEQUENCE public.cells_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.cells_id_seq OWNED BY public.cells.id;
CREATE TABLE public.deletions (
    sweep_id text NOT NULL,
    mlflow_store text NOT NULL,
    mlflow_experiment_id text NOT NULL
);
CREATE TABLE public.headway_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.instance (
    id text NOT NULL,
    engine_seen_at timestamp without time zone,
    engine_view json,
    engines_started integer DEFAULT 0 NOT NULL,
    slices_started bigint DEFAULT '0'::bigint NOT NULL,
    slices_stored bigint DEFAULT '0'::bigint NOT NULL,
    worker_deaths bigint DEFAULT '0'::bigint NOT NULL,
    updates_trained bigint DEFAULT '0'::bigint NOT NULL
);
CREATE TABLE public.runs (
    id integer NOT NULL,
    sweep_id text NOT NULL,
    cell_id integer NOT NULL,
    training_id integer NOT NULL,
    seed bigint NOT NULL,
    state character varying(16) NOT NULL,
    length integer NOT NULL,
    target integer NOT NULL,
    updates integer NOT NULL,
    updates_trained bigint NOT NULL,
    update_cost double precision NOT NULL,
    metrics json NOT NULL,
    fresh boolean NOT NULL,
    paused boolean NOT NULL,
    best boolean NOT NULL,
    crashes integer NOT NULL,
    error text,
    mlflow_updates integer NOT NULL,
    mlflow_best boolean NOT NULL,
    unsent integer NOT NULL,
    sending boolean NOT NULL,
    mlflow_run_id text,
    mlflow_state text,
    mlflow_deleted boolean NOT NULL,
    prefixes json
);
CREATE SEQUENCE public.runs_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.runs_id_seq OWNED BY public.runs.id;
CREATE TABLE public.segments (
    training_id integer NOT NULL,
    last_update integer NOT NULL,
    points json NOT NULL
);
CREATE TABLE public.sweeps (
    id text NOT NULL,
    name text NOT NULL,
    owner text NOT NULL,
    submitted_by text,
    priority integer NOT NULL,
    state character varying(16) NOT NULL,
    spec json NOT NULL,
    dataset_kinds json NOT NULL,
    plugins json NOT NULL,
    data_dir text NOT NULL,
    warnings json NOT NULL,
    notes json NOT NULL,
    error text,
    idempotency_key text,
    spec_digest text NOT NULL,
    created_at timestamp without time zone NOT NULL,
    started_at timestamp without time zone,
    ended_at timestamp without time zone,
    seconds_trained double precision NOT NULL,
    revision integer NOT NULL,
    waiting_for text,
    work_in_flight double precision NOT NULL,
    work_per_second double precision,
    mlflow_store text NOT NULL,
    mlflow_experiment_id text,
    mlflow_error text,
    unsent integer NOT NULL,
    sending boolean NOT NULL,
    mlflow_run_id text,
    mlflow_state text,
    mlflow_deleted boolean NOT NULL,
    numerics_version integer DEFAULT 0 NOT NULL,
    library_versions text,
    uses_gpu boolean DEFAULT false NOT NULL,
    backends json DEFAULT '{}'::json NOT NULL,
    training_warnings json DEFAULT '[]'::json NOT NULL
);
CREATE TABLE public.trainings (
    id integer NOT NULL,
    key text NOT NULL,
    workload_id integer NOT NULL,
    hyperparameters json NOT NULL,
    updates integer NOT NULL,
    diverged boolean NOT NULL,
    checkpoint text,
    checkpoint_row integer,
    initial_metrics json,
    checkpoint_checksum bigint,
    seconds double precision,
    finished boolean DEFAULT false NOT NULL
);
CREATE SEQUENCE public.trainings_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.trainings_id_seq OWNED BY public.trainings.id;
CREATE TABLE public.workloads (
    id integer NOT NULL,
    key text NOT NULL,
    document json NOT NULL
);
CREATE SEQUENCE public.workloads_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.workloads_id_seq OWNED BY public.workloads.id;
ALTER TABLE ONLY public.cells ALTER COLUMN id SET DEFAULT nextval('public.cells_id_seq'::regclass);
ALTER TABLE ONLY public.runs ALTER COLUMN id SET DEFAULT nextval('public.runs_id_seq'::regclass);
ALTER TABLE ONLY public.trainings ALTER COLUMN id SET DEFAULT nextval('public.trainings_id_seq'::regclass);
ALTER TABLE ONLY public.workloads ALTER COLUMN id SET DEFAULT nextval('public.workloads_id_seq'::regclass);
COPY public.archives (sweep_id, benchmark, content) FROM stdin;
\.
COPY public.cells (id, sweep_id, "position", "values", widened, before_finish, diagnostic_point) FROM stdin;
1	50c6cfb64f86	0	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.1}	f	\N	\N
2	50c6cfb64f86	1	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":1e+30}	f	\N	\N
3	50c6cfb64f86	2	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.1}	f	\N	\N
4	50c6cfb64f86	3	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":1e+30}	f	\N	\N
5	23f4056280b1	0	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.05}	f	\N	\N
6	23f4056280b1	1	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.2}	f	\N	\N
7	23f4056280b1	2	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.6}	f	\N	\N
8	23f4056280b1	3	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.05}	f	\N	\N
9	23f4056280b1	4	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.2}	f	\N	\N
10	23f4056280b1	5	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.6}	f	\N	\N
11	23f4056280b1	6	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.05}	f	\N	\N
12	23f4056280b1	7	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.2}	f	\N	\N
13	23f4056280b1	8	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.6}	f	\N	\N
14	23f4056280b1	9	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.05}	f	\N	\N
15	23f4056280b1	10	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.2}	f	\N	\N
16	23f4056280b1	11	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.6}	f	\N	\N
17	23f4056280b1	12	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.05}	f	\N	\N
18	23f4056280b1	13	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.2}	f	\N	\N
19	23f4056280b1	14	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.6}	f	\N	\N
20	23f4056280b1	15	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.05}	f	\N	\N
21	23f4056280b1	16	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.2}	f	\N	\N
22	23f4056280b1	17	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.6}	f	\N	\N
\.
COPY public.deletions (sweep_id, mlflow_store, mlflow_experiment_id) FROM stdin;
\.
COPY public.headway_version (version_num) FROM stdin;
0004
\.
COPY public.instance (id, engine_seen_at, engine_view, engines_started, slices_started, slices_stored, worker_deaths, updates_trained) FROM stdin;
3c3f7d7ae11d	2027-01-09 03:46:52.744556	{"host":"vm","nodes":[{"id":"local","host":"localhost","cpus":2.0,"gpus":0.0,"stacks":[]}],"demand":[{"cpus":1.0,"gpus":0.0,"stacks":1}],"store_error":null}	1	2	2	0	256
\.
COPY public.runs (id, sweep_id, cell_id, training_id, seed, state, length, target, updates, updates_trained, update_cost, metrics, fresh, paused, best, crashes, error, mlflow_updates, mlflow_best, unsent, sending, mlflow_run_id, mlflow_state, mlflow_deleted, prefixes) FROM stdin;
3	50c6cfb64f86	2	3	1	diverged	40	40	6	6	1.5000058333333334e-05	{}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
4	50c6cfb64f86	2	4	2	diverged	40	40	6	6	1.5000058333333334e-05	{}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
7	50c6cfb64f86	4	7	1	diverged	40	40	6	6	1.5000058333333334e-05	{}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
8	50c6cfb64f86	4	8	2	diverged	40	40	6	6	1.5000058333333334e-05	{}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
1	50c6cfb64f86	1	1	1	finished	40	40	40	40	1.5000058333333334e-05	{"loss":0.007671836957579975}	f	f	t	0	\N	0	f	5	f	\N	\N	f	\N
2	50c6cfb64f86	1	2	2	finished	40	40	40	40	1.5000058333333334e-05	{"loss":0.007671836957579975}	f	f	t	0	\N	0	f	5	f	\N	\N	f	\N
5	50c6cfb64f86	3	5	1	finished	40	40	40	40	1.5000058333333334e-05	{"loss":0.0007405179483754423}	f	f	t	0	\N	0	f	5	f	\N	\N	f	\N
6	50c6cfb64f86	3	6	2	finished	40	40	40	40	1.5000058333333334e-05	{"loss":0.0007405179483754423}	f	f	t	0	\N	0	f	5	f	\N	\N	f	\N
9	23f4056280b1	5	9	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.3395138529661563}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
10	23f4056280b1	6	10	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.07538968141585409}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
11	23f4056280b1	7	11	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.029888778178631677}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
12	23f4056280b1	8	12	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.28419984908711166}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
13	23f4056280b1	9	13	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.03842153333365888}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
14	23f4056280b1	10	14	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.07123749864396928}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
15	23f4056280b1	11	15	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.21456200409710036}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
16	23f4056280b1	12	16	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.08160687377210371}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
17	23f4056280b1	13	17	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.30783777343986696}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
18	23f4056280b1	14	18	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.34184098819961667}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
19	23f4056280b1	15	19	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.08520616465183418}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
20	23f4056280b1	16	20	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.026412942767519026}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
21	23f4056280b1	17	21	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.2903464223959966}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
22	23f4056280b1	18	22	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.04754429176251785}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
23	23f4056280b1	19	23	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.022560840535830226}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
24	23f4056280b1	20	24	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.2255637342367409}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
25	23f4056280b1	21	25	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.03800606309735072}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
26	23f4056280b1	22	26	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.02153208551665416}	f	f	f	0	\N	0	f	4	f	\N	\N	f	\N
\.
COPY public.segments (training_id, last_update, points) FROM stdin;
1	40	[[2,1799466412765,{"mu":0.9,"epsilon":0.1,"loss":0.3063517605},0.000274],[4,1799466412768,{"mu":0.9,"epsilon":0.1,"loss":0.06720481348727078},0.000482],[6,1799466412770,{"mu":0.9,"epsilon":0.1,"loss":0.06716914537113469},0.000682],[8,1799466412773,{"mu":0.9,"epsilon":0.1,"loss":0.17958235641578796},0.001094],[10,1799466412775,{"mu":0.9,"epsilon":0.1,"loss":0.19262343537910234},0.001485],[12,1799466412778,{"mu":0.9,"epsilon":0.1,"loss":0.09291974666189956},0.00189],[14,1799466412780,{"mu":0.9,"epsilon":0.1,"loss":0.012923071373620684},0.002292],[16,1799466412783,{"mu":0.9,"epsilon":0.1,"loss":0.020929557242960466},0.002757],[18,1799466412785,{"mu":0.9,"epsilon":0.1,"loss":0.060372448909233295},0.003157],[20,1799466412787,{"mu":0.9,"epsilon":0.1,"loss":0.060091928347724886},0.003548],[22,1799466412790,{"mu":0.9,"epsilon":0.1,"loss":0.024230369644114767},0.003934],[24,1799466412792,{"mu":0.9,"epsilon":0.1,"loss":0.0007037048964792949},0.004326],[26,1799466412794,{"mu":0.9,"epsilon":0.1,"loss":0.007952002814954104},0.004725],[28,1799466412797,{"mu":0.9,"epsilon":0.1,"loss":0.022418470490779743},0.005119],[30,1799466412799,{"mu":0.9,"epsilon":0.1,"loss":0.020935103643419693},0.005518],[32,1799466412801,{"mu":0.9,"epsilon":0.1,"loss":0.008159628754876982},0.005917],[34,1799466412804,{"mu":0.9,"epsilon":0.1,"loss":0.0012001905010267848},0.006313],[36,1799466412806,{"mu":0.9,"epsilon":0.1,"loss":0.004624237965280657},0.006705],[38,1799466412808,{"mu":0.9,"epsilon":0.1,"loss":0.009193628324872784},0.007108],[40,1799466412811,{"mu":0.9,"epsilon":0.1,"loss":0.007671836957579975},0.007496]]
3	6	[[2,1799466412765,{"mu":0.9,"epsilon":1e+30,"loss":5.0000500000000016e+119},0.000274],[4,1799466412768,{"mu":0.9,"epsilon":1e+30,"loss":5.000000005000003e+239},0.000482],[6,1799466412770,{},0.000682]]
5	40	[[2,1799466412765,{"mu":0.9,"epsilon":0.1,"loss":0.312881000805},0.000274],[4,1799466412768,{"mu":0.9,"epsilon":0.1,"loss":0.08494978710781292},0.000482],[6,1799466412770,{"mu":0.9,"epsilon":0.1,"loss":0.03887929576682435},0.000682],[8,1799466412773,{"mu":0.9,"epsilon":0.1,"loss":0.07686992752799959},0.001094],[10,1799466412775,{"mu":0.9,"epsilon":0.1,"loss":0.08122371676004586},0.001485],[12,1799466412778,{"mu":0.9,"epsilon":0.1,"loss":0.04485503693799551},0.00189],[14,1799466412780,{"mu":0.9,"epsilon":0.1,"loss":0.01336777697049886},0.002292],[16,1799466412783,{"mu":0.9,"epsilon":0.1,"loss":0.005915140414058769},0.002757],[18,1799466412785,{"mu":0.9,"epsilon":0.1,"loss":0.009122926949015545},0.003157],[20,1799466412787,{"mu":0.9,"epsilon":0.1,"loss":0.008646748606978527},0.003548],[22,1799466412790,{"mu":0.9,"epsilon":0.1,"loss":0.003965666319494238},0.003934],[24,1799466412792,{"mu":0.9,"epsilon":0.1,"loss":0.0005000941930785811},0.004326],[26,1799466412794,{"mu":0.9,"epsilon":0.1,"loss":0.00015478615268883628},0.004725],[28,1799466412797,{"mu":0.9,"epsilon":0.1,"loss":0.0010186438551231952},0.005119],[30,1799466412799,{"mu":0.9,"epsilon":0.1,"loss":0.001302109422334682},0.005518],[32,1799466412801,{"mu":0.9,"epsilon":0.1,"loss":0.0009796144354806092},0.005917],[34,1799466412804,{"mu":0.9,"epsilon":0.1,"loss":0.0007167641044177835},0.006313],[36,1799466412806,{"mu":0.9,"epsilon":0.1,"loss":0.000731578170803026},0.006705],[38,1799466412808,{"mu":0.9,"epsilon":0.1,"loss":0.0008006251437017323},0.007108],[40,1799466412811,{"mu":0.9,"epsilon":0.1,"loss":0.0007405179483754423},0.007496]]
7	6	[[2,1799466412765,{"mu":0.9,"epsilon":1e+30,"loss":1.80501805e+120},0.000274],[4,1799466412768,{"mu":0.9,"epsilon":1e+30,"loss":2.352294052352295e+241},0.000482],[6,1799466412770,{},0.000682]]
2	40	[[2,1799466412765,{"mu":0.9,"epsilon":0.1,"loss":0.3063517605},0.000274],[4,1799466412768,{"mu":0.9,"epsilon":0.1,"loss":0.06720481348727078},0.000482],[6,1799466412770,{"mu":0.9,"epsilon":0.1,"loss":0.06716914537113469},0.000682],[8,1799466412773,{"mu":0.9,"epsilon":0.1,"loss":0.17958235641578796},0.001094],[10,1799466412775,{"mu":0.9,"epsilon":0.1,"loss":0.19262343537910234},0.001485],[12,1799466412778,{"mu":0.9,"epsilon":0.1,"loss":0.09291974666189956},0.00189],[14,1799466412780,{"mu":0.9,"epsilon":0.1,"loss":0.012923071373620684},0.002292],[16,1799466412783,{"mu":0.9,"epsilon":0.1,"loss":0.020929557242960466},0.002757],[18,1799466412785,{"mu":0.9,"epsilon":0.1,"loss":0.060372448909233295},0.003157],[20,1799466412787,{"mu":0.9,"epsilon":0.1,"loss":0.060091928347724886},0.003548],[22,1799466412790,{"mu":0.9,"epsilon":0.1,"loss":0.024230369644114767},0.003934],[24,1799466412792,{"mu":0.9,"epsilon":0.1,"loss":0.0007037048964792949},0.004326],[26,1799466412794,{"mu":0.9,"epsilon":0.1,"loss":0.007952002814954104},0.004725],[28,1799466412797,{"mu":0.9,"epsilon":0.1,"loss":0.022418470490779743},0.005119],[30,1799466412799,{"mu":0.9,"epsilon":0.1,"loss":0.020935103643419693},0.005518],[32,1799466412801,{"mu":0.9,"epsilon":0.1,"loss":0.008159628754876982},0.005917],[34,1799466412804,{"mu":0.9,"epsilon":0.1,"loss":0.0012001905010267848},0.006313],[36,1799466412806,{"mu":0.9,"epsilon":0.1,"loss":0.004624237965280657},0.006705],[38,1799466412808,{"mu":0.9,"epsilon":0.1,"loss":0.009193628324872784},0.007108],[40,1799466412811,{"mu":0.9,"epsilon":0.1,"loss":0.007671836957579975},0.007496]]
4	6	[[2,1799466412765,{"mu":0.9,"epsilon":1e+30,"loss":5.0000500000000016e+119},0.000274],[4,1799466412768,{"mu":0.9,"epsilon":1e+30,"loss":5.000000005000003e+239},0.000482],[6,1799466412770,{},0.000682]]
6	40	[[2,1799466412765,{"mu":0.9,"epsilon":0.1,"loss":0.312881000805},0.000274],[4,1799466412768,{"mu":0.9,"epsilon":0.1,"loss":0.08494978710781292},0.000482],[6,1799466412770,{"mu":0.9,"epsilon":0.1,"loss":0.03887929576682435},0.000682],[8,1799466412773,{"mu":0.9,"epsilon":0.1,"loss":0.07686992752799959},0.001094],[10,1799466412775,{"mu":0.9,"epsilon":0.1,"loss":0.08122371676004586},0.001485],[12,1799466412778,{"mu":0.9,"epsilon":0.1,"loss":0.04485503693799551},0.00189],[14,1799466412780,{"mu":0.9,"epsilon":0.1,"loss":0.01336777697049886},0.002292],[16,1799466412783,{"mu":0.9,"epsilon":0.1,"loss":0.005915140414058769},0.002757],[18,1799466412785,{"mu":0.9,"epsilon":0.1,"loss":0.009122926949015545},0.003157],[20,1799466412787,{"mu":0.9,"epsilon":0.1,"loss":0.008646748606978527},0.003548],[22,1799466412790,{"mu":0.9,"epsilon":0.1,"loss":0.003965666319494238},0.003934],[24,1799466412792,{"mu":0.9,"epsilon":0.1,"loss":0.0005000941930785811},0.004326],[26,1799466412794,{"mu":0.9,"epsilon":0.1,"loss":0.00015478615268883628},0.004725],[28,1799466412797,{"mu":0.9,"epsilon":0.1,"loss":0.0010186438551231952},0.005119],[30,1799466412799,{"mu":0.9,"epsilon":0.1,"loss":0.001302109422334682},0.005518],[32,1799466412801,{"mu":0.9,"epsilon":0.1,"loss":0.0009796144354806092},0.005917],[34,1799466412804,{"mu":0.9,"epsilon":0.1,"loss":0.0007167641044177835},0.006313],[36,1799466412806,{"mu":0.9,"epsilon":0.1,"loss":0.000731578170803026},0.006705],[38,1799466412808,{"mu":0.9,"epsilon":0.1,"loss":0.0008006251437017323},0.007108],[40,1799466412811,{"mu":0.9,"epsilon":0.1,"loss":0.0007405179483754423},0.007496]]
8	6	[[2,1799466412765,{"mu":0.9,"epsilon":1e+30,"loss":1.80501805e+120},0.000274],[4,1799466412768,{"mu":0.9,"epsilon":1e+30,"loss":2.352294052352295e+241},0.000482],[6,1799466412770,{},0.000682]]
9	4	[[2,1799466412910,{"mu":0.3,"epsilon":0.05,"loss":0.44268720878125},0.00012],[4,1799466412912,{"mu":0.3,"epsilon":0.05,"loss":0.3395138529661563},0.000206]]
10	4	[[2,1799466412910,{"mu":0.3,"epsilon":0.2,"loss":0.21374396800000006},0.00012],[4,1799466412912,{"mu":0.3,"epsilon":0.2,"loss":0.07538968141585409},0.000206]]
11	4	[[2,1799466412910,{"mu":0.3,"epsilon":0.6,"loss":0.037663168},0.00012],[4,1799466412912,{"mu":0.3,"epsilon":0.6,"loss":0.029888778178631677},0.000206]]
12	4	[[2,1799466412910,{"mu":0.6,"epsilon":0.05,"loss":0.42933904253124994},0.00012],[4,1799466412912,{"mu":0.6,"epsilon":0.05,"loss":0.28419984908711166},0.000206]]
13	4	[[2,1799466412910,{"mu":0.6,"epsilon":0.2,"loss":0.18017312800000002},0.00012],[4,1799466412912,{"mu":0.6,"epsilon":0.2,"loss":0.03842153333365888},0.000206]]
14	4	[[2,1799466412910,{"mu":0.6,"epsilon":0.6,"loss":0.055921287999999986},0.00012],[4,1799466412912,{"mu":0.6,"epsilon":0.6,"loss":0.07123749864396928},0.000206]]
15	4	[[2,1799466412910,{"mu":0.9,"epsilon":0.05,"loss":0.4162161012812499},0.00012],[4,1799466412912,{"mu":0.9,"epsilon":0.05,"loss":0.21456200409710036},0.000206]]
16	4	[[2,1799466412910,{"mu":0.9,"epsilon":0.2,"loss":0.150205888},0.00012],[4,1799466412912,{"mu":0.9,"epsilon":0.2,"loss":0.08160687377210371},0.000206]]
17	4	[[2,1799466412910,{"mu":0.9,"epsilon":0.6,"loss":0.106611808},0.00012],[4,1799466412912,{"mu":0.9,"epsilon":0.6,"loss":0.30783777343986696},0.000206]]
18	4	[[2,1799466412910,{"mu":0.3,"epsilon":0.05,"loss":0.4433538564278125},0.00012],[4,1799466412912,{"mu":0.3,"epsilon":0.05,"loss":0.34184098819961667},0.000206]]
19	4	[[2,1799466412910,{"mu":0.3,"epsilon":0.2,"loss":0.22078742152000005},0.00012],[4,1799466412912,{"mu":0.3,"epsilon":0.2,"loss":0.08520616465183418},0.000206]]
20	4	[[2,1799466412910,{"mu":0.3,"epsilon":0.6,"loss":0.041428711119999996},0.00012],[4,1799466412912,{"mu":0.3,"epsilon":0.6,"loss":0.026412942767519026},0.000206]]
21	4	[[2,1799466412910,{"mu":0.6,"epsilon":0.05,"loss":0.43065039808},0.00012],[4,1799466412912,{"mu":0.6,"epsilon":0.05,"loss":0.2903464223959966},0.000206]]
22	4	[[2,1799466412910,{"mu":0.6,"epsilon":0.2,"loss":0.19296389248},0.00012],[4,1799466412912,{"mu":0.6,"epsilon":0.2,"loss":0.04754429176251785},0.000206]]
23	4	[[2,1799466412910,{"mu":0.6,"epsilon":0.6,"loss":0.03623260288},0.00012],[4,1799466412912,{"mu":0.6,"epsilon":0.6,"loss":0.022560840535830226},0.000206]]
24	4	[[2,1799466412910,{"mu":0.9,"epsilon":0.05,"loss":0.4181502249878125},0.00012],[4,1799466412912,{"mu":0.9,"epsilon":0.05,"loss":0.2255637342367409},0.000206]]
25	4	[[2,1799466412910,{"mu":0.9,"epsilon":0.2,"loss":0.16744782088},0.00012],[4,1799466412912,{"mu":0.9,"epsilon":0.2,"loss":0.03800606309735072},0.000206]]
26	4	[[2,1799466412910,{"mu":0.9,"epsilon":0.6,"loss":0.03624912328},0.00012],[4,1799466412912,{"mu":0.9,"epsilon":0.6,"loss":0.02153208551665416},0.000206]]
\.
COPY public.sweeps (id, name, owner, submitted_by, priority, state, spec, dataset_kinds, plugins, data_dir, warnings, notes, error, idempotency_key, spec_digest, created_at, started_at, ended_at, seconds_trained, revision, waiting_for, work_in_flight, work_per_second, mlflow_store, mlflow_experiment_id, mlflow_error, unsent, sending, mlflow_run_id, mlflow_state, mlflow_deleted, numerics_version, library_versions, uses_gpu, backends, training_warnings) FROM stdin;
50c6cfb64f86	μ	anonymous	\N	0	succeeded	{"benchmark":{"name":"quadratic","eigenvalues":[0.1,1.0]},"precision":"float64","updates":40,"optimizer":["cm","nag"],"mu_max":0.9,"epsilon":[0.1,1e+30],"name":"μ","metric":"loss","goal":"minimize","validation":0.0,"search":"grid","search_seed":0,"across_mu_max":false,"widen":false,"experiment":"μ","priority":0,"cache":true,"resources":{"cpus":1},"diagnostics":{"before_finish":false},"seeds":[1,2],"select":"last","tune":["mu_max","epsilon"],"tags":{"a":"b"}}	{"quadratic":"generated"}	{}	/data	[]	[]	\N	\N	0860d7047ea3e6b4d2c18831a2c0c637ab1c1d4d	2027-01-09 03:46:52.702661	2027-01-09 03:46:52.752177	2027-01-09 03:46:52.841895	0	2	\N	0	\N	embedded	\N	\N	3	f	\N	\N	f	1	torch 2.16.0, NumPy 2.6.0	f	{"quadratic":{"name":"stacked","reason":"the benchmark is built in and tested against the reference backend"}}	[]
23f4056280b1	quadratic	ada	ada	0	cancelled	{"benchmark":{"name":"quadratic","eigenvalues":[0.1,1.0]},"precision":"float64","updates":40,"optimizer":["cm","nag"],"mu_max":[0.3,0.6,0.9],"epsilon":[0.05,0.2,0.6],"name":"quadratic","metric":"loss","goal":"minimize","validation":0.0,"search":"grid","search_seed":0,"across_mu_max":false,"widen":false,"experiment":"quadratic","priority":0,"cache":true,"resources":{"cpus":1},"diagnostics":{"before_finish":false},"seeds":[0],"select":"last","tune":["mu_max","epsilon"],"tags":{},"time_limit":3600.0}	{"quadratic":"generated"}	{}	/data	[]	[]	\N	a key	7c9e6a1df70bb9ca71884c367cd265542e7ef3f6	2027-01-09 03:46:52.872896	2027-01-09 03:46:52.902402	2027-01-09 03:46:52.942606	0	2	\N	0	\N	embedded	\N	\N	3	f	\N	\N	f	1	torch 2.16.0, NumPy 2.6.0	f	{"quadratic":{"name":"stacked","reason":"the benchmark is built in and tested against the reference backend"}}	[]
\.
COPY public.trainings (id, key, workload_id, hyperparameters, updates, diverged, checkpoint, checkpoint_row, initial_metrics, checkpoint_checksum, seconds, finished) FROM stdin;
1	a029a493f977ca99ab32ebd02d32d5eed2703a2f-1	1	{"seed":1,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.1,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	40	f	5b0a4ca3d11a4254-99021d6e	0	{"loss":0.55}	619569557	0.007495815750019119	f
3	1d6c5fb230037c167d451d11059f1199eed6ce64-1	1	{"seed":1,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":1e+30,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	6	t	\N	\N	{"loss":0.55}	\N	0.0006815860000131124	f
5	56e406746f1afd87b4f7f6243aa66ecc345ebe8d-1	1	{"seed":1,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.1,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	40	f	5b0a4ca3d11a4254-99021d6e	1	{"loss":0.55}	216793882	0.007495815750019119	f
7	6616eac7f3b56824153de2992d4bccb4365ada24-1	1	{"seed":1,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":1e+30,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	6	t	\N	\N	{"loss":0.55}	\N	0.0006815860000131124	f
2	a029a493f977ca99ab32ebd02d32d5eed2703a2f-2	1	{"seed":2,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.1,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	40	f	5b0a4ca3d11a4254-99021d6e	2	{"loss":0.55}	619569557	0.007495815750019119	f
4	1d6c5fb230037c167d451d11059f1199eed6ce64-2	1	{"seed":2,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":1e+30,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	6	t	\N	\N	{"loss":0.55}	\N	0.0006815860000131124	f
6	56e406746f1afd87b4f7f6243aa66ecc345ebe8d-2	1	{"seed":2,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.1,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	40	f	5b0a4ca3d11a4254-99021d6e	3	{"loss":0.55}	216793882	0.007495815750019119	f
8	6616eac7f3b56824153de2992d4bccb4365ada24-2	1	{"seed":2,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":1e+30,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	6	t	\N	\N	{"loss":0.55}	\N	0.0006815860000131124	f
9	51de55f6661e77e11b0458b24777b20be047bb27-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	942b8a9052ed4297-fe96d497	0	{"loss":0.55}	3684040220	0.00020639383332839617	f
10	cf2275ed46fa0ca3bbf1de78d6ca4786272765f9-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	942b8a9052ed4297-fe96d497	1	{"loss":0.55}	3364977027	0.00020639383332839617	f
11	bfb22aa8365d65eb62e7e0ecfdfadabe212209e2-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	942b8a9052ed4297-fe96d497	2	{"loss":0.55}	2961477875	0.00020639383332839617	f
12	faaf8c42f5bd00e68d3afee08809740735d2f3eb-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	942b8a9052ed4297-fe96d497	3	{"loss":0.55}	40767565	0.00020639383332839617	f
13	7053301425c78e6f79036de07ee5700e589cc26d-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	942b8a9052ed4297-fe96d497	4	{"loss":0.55}	265282347	0.00020639383332839617	f
14	b1f9462a775be5ee0cdf34c648ee9da0193680d9-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	942b8a9052ed4297-fe96d497	5	{"loss":0.55}	4134181469	0.00020639383332839617	f
15	1742b027e1e47765635692558f70854fb87edcb9-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	942b8a9052ed4297-fe96d497	6	{"loss":0.55}	54797052	0.00020639383332839617	f
16	ba4c3a1d46e242eb477c18fc994a169936d85dc9-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	942b8a9052ed4297-fe96d497	7	{"loss":0.55}	3639315024	0.00020639383332839617	f
17	4b8e48430ed612cc87fbc69e0cff51b57615ca4e-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	942b8a9052ed4297-fe96d497	8	{"loss":0.55}	140112578	0.00020639383332839617	f
18	6a6f41a0a811cf6e35b6f7034d47c3f13af97dd7-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	942b8a9052ed4297-fe96d497	9	{"loss":0.55}	152833970	0.00020639383332839617	f
19	7dfe71b2a076f05f0c34bc97211fbd34afb2b004-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	942b8a9052ed4297-fe96d497	10	{"loss":0.55}	3925522086	0.00020639383332839617	f
20	e68ebeac802417d33dc0613bbf0d291fbb80c11f-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	942b8a9052ed4297-fe96d497	11	{"loss":0.55}	1996471065	0.00020639383332839617	f
21	71c60cd0acbe6e9af141cb91ec957c177551b932-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	942b8a9052ed4297-fe96d497	12	{"loss":0.55}	2637265483	0.00020639383332839617	f
22	7c5a109bc888d52145fe5386aa1c004d34920615-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	942b8a9052ed4297-fe96d497	13	{"loss":0.55}	2098800570	0.00020639383332839617	f
23	f657a552a0185b100edbe01793630d9614208a8f-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	942b8a9052ed4297-fe96d497	14	{"loss":0.55}	2851026185	0.00020639383332839617	f
24	63eef40fb7f38cf25abb9a5335937e706483576f-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	942b8a9052ed4297-fe96d497	15	{"loss":0.55}	2703416841	0.00020639383332839617	f
25	bcfd05c39877fe3e8af6c6963a98b5d3fa403634-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	942b8a9052ed4297-fe96d497	16	{"loss":0.55}	3097536805	0.00020639383332839617	f
26	4e6dde1c9f0fb4809e30384136a32ddd9a4fcdea-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	942b8a9052ed4297-fe96d497	17	{"loss":0.55}	1448011113	0.00020639383332839617	f
\.
COPY public.workloads (id, key, document) FROM stdin;
1	3d82dda36ae2aa863474076899dc0d41b201417a	{"benchmark":{"name":"quadratic","options":{"eigenvalues":[0.1,1.0],"noise":0.0}},"dataset":{"kind":"generated","train_samples":null,"test_samples":1,"file":null,"digest":null,"note":null,"unused_samples":0,"val_samples":0,"streaming_reason":null,"checksum":[],"is_stateful":false},"profile":{"parameter_count":2,"flops":2,"activation_count":2,"sample_bytes":8,"input_flops":0,"output_count":1,"user_defined":false,"unstackable_reason":null,"native_dtype":null},"rule":{"name":"momentum","options":{}},"updates":40,"batch_size":1,"evaluation":{"points":[2,4,6,8,10,12,14,16,18,20,22,24,26,28,30,32,34,36,38,40],"full_points":[40],"sample_count":100,"diagnostic_point":null,"best_point":null},"validation_samples":0,"precision":"float64","gradient_lags":[],"allow_tf32":false,"backend":"auto","version":3}
\.
SELECT pg_catalog.setval('public.cells_id_seq', 22, true);
SELECT pg_catalog.setval('public.runs_id_seq', 26, true);
SELECT pg_catalog.setval('public.trainings_id_seq', 26, true);
SELECT pg_catalog.setval('public.workloads_id_seq', 1, true);
ALTER TABLE ONLY public.headway_version
    ADD CONSTRAINT headway_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.archives
    ADD CONSTRAINT pk_archives PRIMARY KEY (sweep_id, benchmark);
ALTER TABLE ONLY public.cells
    ADD CONSTRAINT pk_cells PRIMARY KEY (id);
ALTER TABLE ONLY public.deletions
    ADD CONSTRAINT pk_deletions PRIMARY KEY (sweep_id);
ALTER TABLE ONLY public.instance
    ADD CONSTRAINT pk_instance PRIMARY KEY (id);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT pk_runs PRIMARY KEY (id);
ALTER TABLE ONLY public.segments
    ADD CONSTRAINT pk_segments PRIMARY KEY (training_id, last_update);
ALTER TABLE ONLY public.sweeps
    ADD CONSTRAINT pk_sweeps PRIMARY KEY (id);
ALTER TABLE ONLY public.trainings
    ADD CONSTRAINT pk_trainings PRIMARY KEY (id);
ALTER TABLE ONLY public.workloads
    ADD CONSTRAINT pk_workloads PRIMARY KEY (id);
ALTER TABLE ONLY public.sweeps
    ADD CONSTRAINT uq_sweeps_idempotency_key_owner UNIQUE (idempotency_key, owner);
ALTER TABLE ONLY public.trainings
    ADD CONSTRAINT uq_trainings_key UNIQUE (key);
ALTER TABLE ONLY public.workloads
    ADD CONSTRAINT uq_workloads_key UNIQUE (key);
CREATE INDEX ix_cells_sweep_id ON public.cells USING btree (sweep_id);
CREATE INDEX ix_runs_cell_id ON public.runs USING btree (cell_id);
CREATE INDEX ix_runs_sweep_id_state ON public.runs USING btree (sweep_id, state);
CREATE INDEX ix_runs_training_id ON public.runs USING btree (training_id);
CREATE INDEX ix_runs_unsent ON public.runs USING btree (unsent);
CREATE INDEX ix_sweeps_created_at ON public.sweeps USING btree (created_at);
CREATE INDEX ix_sweeps_state ON public.sweeps USING btree (state);
CREATE INDEX ix_sweeps_unsent ON public.sweeps USING btree (unsent);
CREATE INDEX ix_trainings_checkpoint ON public.trainings USING btree (checkpoint);
CREATE INDEX ix_trainings_workload_id ON public.trainings USING btree (workload_id);
ALTER TABLE ONLY public.archives
    ADD CONSTRAINT fk_archives_sweep_id FOREIGN KEY (sweep_id) REFERENCES public.sweeps(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.cells
    ADD CONSTRAINT fk_cells_sweep_id FOREIGN KEY (sweep_id) REFERENCES public.sweeps(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT fk_runs_cell_id FOREIGN KEY (cell_id) REFERENCES public.cells(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT fk_runs_sweep_id FOREIGN KEY (sweep_id) REFERENCES public.sweeps(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT fk_runs_training_id FOREIGN KEY (training_id) REFERENCES public.trainings(id);
ALTER TABLE ONLY public.segments
    ADD CONSTRAINT fk_segments_training_id FOREIGN KEY (training_id) REFERENCES public.trainings(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.trainings
    ADD CONSTRAINT fk_trainings_workload_id FOREIGN KEY (workload_id) REFERENCES public.workloads(id);
