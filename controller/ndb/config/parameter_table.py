"""The configuration parameters of NDB 9.7 that users may set, grouped by the values that they take.

A key is `bool`, `text`, `cpus`, a list of choices or a range; a range without an end reaches to NDB's largest
32-bit value. Each name is followed by its default, if it has one.
"""

NDB_VERSION = "9.7"

# Data node parameters, by the restart that a change needs.

ROLLING = {
    "Disabled|Default|WaitExternal": "Arbitration=Default",
    "bool": """
        __at_restart_skip_fks=false __at_restart_skip_indexes=false __ndbmt_classic
        ClassicFragmentation=true CompressedBackup=false CompressedLCP=false CrashOnCorruptedTuple=true
        Dedicated=false DiskDataUsingSameDisk=true EnablePartialLcp=true EnableRedoControl=true
        ODirect=false ODirectSyncFlag=false RealtimeScheduler=false RequireCertificate=false
        RequireTls=false StopOnError=true TcpBind_INADDR_ANY=false TwoPassInitialNodeRestartCopy=true
        WatchDogImmediateKill=false
    """,
    "cpus": "LockExecuteThreadToCPU",
    "text": "SpinMethod=StaticSpinning",
    "0..1": """
        __disk_data_format=1 EnableMultithreadedBackup=1 IndexStatAutoCreate=1 IndexStatAutoUpdate=1
        LateAlloc=1 Numa=1 RequireEncryptedBackup=0
    """,
    "0..2": "LockPagesInMainMemory=0",
    "0..10": "SchedulerResponsiveness=5",
    "0..15": """
        LogLevelBackup=0 LogLevelCheckpoint=0 LogLevelCongestion=0 LogLevelConnection=8 LogLevelError=8
        LogLevelInfo=0 LogLevelNodeRestart=8 LogLevelSchema=0 LogLevelShutdown=8 LogLevelStartup=8
        LogLevelStatistic=0
    """,
    "0..16": "LocationDomainId",
    "0..31": "TimeBetweenLocalCheckpoints=20",
    "0..32": "NodeGroupTransporters=0",
    "0..64": "MaxParallelCopyInstances=0",
    "0..70": "InsertRecoveryWork=40",
    "0..90": "BackupDiskWriteSpeedPct=50",
    "0..100": "DictTrace MinFreePct=5",
    "0..128": "BuildIndexThreads=128",
    "0..500": "ReservedConcurrentScans=0 SchedulerSpinTimer=0",
    "0..600": "MaxLCPStartDelay=0",
    "0..3840": "DefaultHashmapSize=0",
    "0..8000": "MaxDiskDataLatency=0",
    "0..11000": "MaxSendDelay=0 SchedulerExecutionTimer=50",
    "0..32000": "TimeBetweenEpochs=100",
    "0..65535": "HeartbeatOrder=0 LockMaintThreadsToCPU",
    "0..64K": "EventLogBufferSize=8K",
    "0..250K": "TimeBetweenEpochsTimeout=0",
    "0..": """
        __debug_mixology_level=0 ApiFailureHandlingTimeout=600 BackupMemory=32M BackupReportFrequency=0
        ConnectCheckIntervalDelay=0 DiskIOThreadPool=2 IndexStatSaveScale=100 IndexStatSaveSize=32K
        IndexStatTriggerPct=100 IndexStatTriggerScale=100 IndexStatUpdateDelay=60
        KeepAliveSendInterval=60000 LcpScanProgressTimeout=180 MaxNoOfConcurrentIndexOperations=8K
        MaxNoOfConcurrentSubOperations=256 MaxNoOfFiredTriggers=4000 MaxNoOfOrderedIndexes=128
        MaxNoOfSavedMessages=25 MaxNoOfSubscribers=0 MaxNoOfSubscriptions=0 MaxNoOfTriggers=768
        MaxNoOfUniqueHashIndexes=64 MaxStartFailRetries=3 MemReportFrequency=0
        ReservedConcurrentIndexOperations=0 ReservedConcurrentOperations=0 ReservedConcurrentTransactions=0
        ReservedFiredTriggers=0 ReservedLocalScans=0 ReservedTransactionBufferMemory=0
        RestartSubscriberConnectTimeout=120000 StartFailRetryDelay=0 StartFailureTimeout=0
        StartNoNodegroupTimeout=15000 StartPartialTimeout=30000 StartPartitionedTimeout=0
        StartupStatusReportFrequency=0 StringMemory=5 TransactionInactiveTimeout=4294967039
    """,
    "0..4294967295": "__TransactionErrorLogLevel=0",
    "0..32G": "ExtraSendBufferMemory=0",
    "0..16384G": "TransactionMemory=0",
    "0..65536G": "SharedGlobalMemory=128M",
    "1..4": "__ndbmt_lqh_threads __ndbmt_lqh_workers",
    "1..16": "__sched_scan_priority=16",
    "1..32": "PartitionsPerNode=2",
    "1..992": "BatchSizePerLocalScan=256",
    "1..100000": "MaxBufferedEpochs=100",
    "1..": "MaxParallelScansPerFragment=256 RedoOverCommitCounter=3 RedoOverCommitLimit=20",
    "1..4294967295": "DiskPageBufferEntries=10",
    "2..500": "MaxNoOfConcurrentScans=256",
    "8..20320": "MaxNoOfTables=128",
    "10..": """
        ArbitrationTimeout=7500 HeartbeatIntervalDbDb=5000 TimeBetweenGlobalCheckpointsTimeout=120000
    """,
    "16..512": "MaxFKBuildBatchSize=64 MaxReorgBuildBatchSize=64 MaxUIBuildBatchSize=64",
    "20..32000": "TimeBetweenGlobalCheckpoints=2000",
    "20..": "InitialNoOfOpenFiles=27 MaxNoOfOpenFiles",
    "25..100": "RecoveryWork=60",
    "32..": """
        MaxNoOfAttributes=1000 MaxNoOfConcurrentOperations=32K MaxNoOfConcurrentTransactions=4096
        MaxNoOfLocalOperations MaxNoOfLocalScans
    """,
    "32..4294967295": "MaxDMLOperationsPerTransaction=4294967295",
    "50..": "TransactionDeadlockDetectionTimeout=1200",
    "70..": "TimeBetweenWatchDogCheck=6000 TimeBetweenWatchDogCheckInitial=6000",
    "100..": "HeartbeatIntervalDbApi=1500",
    "1000..": "TimeBetweenInactiveTransactionAbortCheck=1000",
    "1024..": "TransactionBufferMemory=1M",
    "32K..": "BackupWriteSize=256K DiskSyncSize=4M",
    "256K..": "BackupMaxWriteSize=1M TotalSendBufferMemory=0",
    "512K..": "BackupDataBufferSize=1M LongMessageBuffer=64M",
    "1M..1G": "MaxAllocate=32M",
    "1M..": "RedoBuffer=32M UndoDataBuffer=16M UndoIndexBuffer=2M",
    "1M..1024G": """
        IndexMemory=0 MaxDiskWriteSpeed=20M MaxDiskWriteSpeedOtherNodeRestart=50M
        MaxDiskWriteSpeedOwnRestart=200M MinDiskWriteSpeed=10M
    """,
    "1M..16384G": "DataMemory=98M",
    "2M..": "BackupLogBufferSize=16M",
    "4M..16384G": "DiskPageBufferMemory=64M",
    "25M..": "MaxBufferedEpochBytes=25M",
}

ROLLING_WITH_WIPE = {
    "text": """
        BackupDataDir FileSystemPath FileSystemPathDataFiles FileSystemPathDD FileSystemPathUndoFiles
        InitFragmentLogFiles=sparse
    """,
    "3..": "NoOfFragmentLogFiles=16",
    "4..32": "NoOfFragmentLogParts=4",
    "4M..1G": "FragmentLogFileSize=16M",
}

ALL_DOWN = {
    "bool": "UseShm=false",
}

ALL_DOWN_WITH_WIPE = {
    "bool": "AutomaticThreadConfig=false Diskless=false",
    "text": "InitialLogfileGroup InitialTablespace ThreadConfig",
    "0..1024": "NumCPUs=0",
    "2..72": "MaxNoOfExecutionThreads=0",
}

# Management node parameters, all of which a rolling restart applies.

MANAGEMENT = {
    "bool": "Dedicated=false RequireCertificate=false RequireTls=false wan=false",
    "text": "HeartbeatThreadPriority LogDestination",
    "0..2": "ArbitrationRank=1",
    "0..16": "LocationDomainId",
    "0..65535": "PortNumberStats",
    "0..": "__debug_mixology_level=0 ArbitrationDelay=0",
    "0..32G": "ExtraSendBufferMemory=0",
    "100..": "HeartbeatIntervalMgmdMgmd=1500",
    "256K..": "TotalSendBufferMemory=0",
}
